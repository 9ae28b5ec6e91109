/* The folder.* methods. Changes run one at a time, each as a few jobs. */
#pragma once

#include "proto/rpc.h"

/* True while a job rearranges the views. A copy of one made now might miss a folder. */
bool folders_are_changing(void);

extern const RpcMethod folder_methods[];
