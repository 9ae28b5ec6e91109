/* Rows of the table in proto/limits.h. */
#pragma once

#define CATALOGUE_LIMITS(X)                                                                                            \
        X(PROJECT_FILE_BYTES, 64 << 10, "A project's `.sbx.yaml`.")                                                    \
        X(PROFILES, 200, "Profiles in a catalogue, and its agents.")                                                   \
        X(PROFILE_ENTRIES, 500, "Entries of one list in a profile, and a catalogue's dotfiles.")                       \
        X(ACCEPTANCES, 500, "Accepted settings files of one user.")                                                    \
        X(SURVEY_FILE_BYTES, 256 << 10, "A project's file that the first `run` reads. A larger one proposes nothing.") \
        X(SURVEY_ENTRIES, 200, "Entries of a workspace among which the first `run` looks for projects.")
