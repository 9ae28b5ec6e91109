/* The wizard's last step, in words. */
#pragma once

#include "client/ui/form.h"
#include "client/ui/page.h"

/* What the sandbox will have, and what saving does to secrets. No secret's value is in it. */
void review_describe(const Form *form, Page *page);
