/* What sbxd and sbx-guard must agree on. docs/internals.md has the methods. A guard outlives an upgrade of sbxd, so
 * these only ever gain methods and optional fields. */
#pragma once

#define GUARD_PROTOCOL_VERSION 1

/* Of one audit.report. */
#define REPORT_BATCH_EVENTS 64
#define REPORT_ACTION_BYTES 32
#define REPORT_TARGET_BYTES 1024
#define REPORT_DETAIL_BYTES 512

/* Of one objects.keep: a file's content as it is, and with LF for CRLF. */
#define KEEP_BLOBS 2
#define KEEP_BLOB_DIGITS 40
