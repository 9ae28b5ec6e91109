/* libarchive, loaded on first use. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "client/lazy/lazy.h"

#define LIBARCHIVE "libarchive.so.13"

#define archive_entry_copy_pathname LAZY(LIBARCHIVE, archive_entry_copy_pathname)
#define archive_entry_copy_symlink LAZY(LIBARCHIVE, archive_entry_copy_symlink)
#define archive_entry_filetype LAZY(LIBARCHIVE, archive_entry_filetype)
#define archive_entry_free LAZY(LIBARCHIVE, archive_entry_free)
#define archive_entry_hardlink LAZY(LIBARCHIVE, archive_entry_hardlink)
#define archive_entry_mtime LAZY(LIBARCHIVE, archive_entry_mtime)
#define archive_entry_new LAZY(LIBARCHIVE, archive_entry_new)
#define archive_entry_pathname LAZY(LIBARCHIVE, archive_entry_pathname)
#define archive_entry_perm LAZY(LIBARCHIVE, archive_entry_perm)
#define archive_entry_set_mode LAZY(LIBARCHIVE, archive_entry_set_mode)
#define archive_entry_set_mtime LAZY(LIBARCHIVE, archive_entry_set_mtime)
#define archive_entry_set_size LAZY(LIBARCHIVE, archive_entry_set_size)
#define archive_entry_size LAZY(LIBARCHIVE, archive_entry_size)
#define archive_entry_sparse_count LAZY(LIBARCHIVE, archive_entry_sparse_count)
#define archive_entry_symlink LAZY(LIBARCHIVE, archive_entry_symlink)
#define archive_error_string LAZY(LIBARCHIVE, archive_error_string)
#define archive_read_data_block LAZY(LIBARCHIVE, archive_read_data_block)
#define archive_read_free LAZY(LIBARCHIVE, archive_read_free)
#define archive_read_new LAZY(LIBARCHIVE, archive_read_new)
#define archive_read_next_header LAZY(LIBARCHIVE, archive_read_next_header)
#define archive_read_open LAZY(LIBARCHIVE, archive_read_open)
#define archive_read_set_format_option LAZY(LIBARCHIVE, archive_read_set_format_option)
#define archive_read_support_format_tar LAZY(LIBARCHIVE, archive_read_support_format_tar)
#define archive_write_close LAZY(LIBARCHIVE, archive_write_close)
#define archive_write_data LAZY(LIBARCHIVE, archive_write_data)
#define archive_write_free LAZY(LIBARCHIVE, archive_write_free)
#define archive_write_header LAZY(LIBARCHIVE, archive_write_header)
#define archive_write_new LAZY(LIBARCHIVE, archive_write_new)
#define archive_write_open LAZY(LIBARCHIVE, archive_write_open)
#define archive_write_set_bytes_in_last_block LAZY(LIBARCHIVE, archive_write_set_bytes_in_last_block)
#define archive_write_set_bytes_per_block LAZY(LIBARCHIVE, archive_write_set_bytes_per_block)
#define archive_write_set_format_gnutar LAZY(LIBARCHIVE, archive_write_set_format_gnutar)
