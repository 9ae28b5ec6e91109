#pragma once

/* Readies the running VMs of the embedded driver in `root` for that driver, which must not be open yet. */
void reconcile_domains(const char *root);
