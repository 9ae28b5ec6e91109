#include "proto/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

typedef struct Unit {
        const char *spellings[4];
        uint64_t factor;
} Unit;

static const Unit size_units[] = {
        { { "B", "" }, 1 },
        { { "KiB", "k", "kb" }, KIB },
        { { "MiB", "m", "mb" }, MIB },
        { { "GiB", "g", "gb" }, GIB },
        { { "TiB", "t", "tb" }, 1024 * GIB },
        { { NULL }, 0 },
};

static const Unit duration_units[] = {
        { { "ms" }, 1 },      { { "s", "sec", "" }, 1000 }, { { "m", "min" }, 60000 },
        { { "h" }, 3600000 }, { { "d" }, 86400000 },        { { NULL }, 0 },
};

static bool quantity_parse(const char *text, const Unit *units, uint64_t *value) {
        size_t whole = strspn(text, "0123456789");
        size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, "0123456789") : 0;
        if (whole == 0)
                return false;

        /* Not strtod(), whose decimal point follows the locale. */
        double number = 0, scale = 1;
        for (size_t i = 0; i < whole; i++)
                number = number * 10 + (text[i] - '0');
        for (size_t i = 0; i < fraction; i++) {
                number = number * 10 + (text[whole + 1 + i] - '0');
                scale *= 10;
        }

        const char *suffix = text + whole + (fraction ? fraction + 1 : 0);
        suffix += strspn(suffix, " ");
        for (const Unit *unit = units; unit->factor; unit++)
                for (const char *const *spelling = unit->spellings; *spelling; spelling++) {
                        double total = number * (double)unit->factor / scale;
                        if (strcasecmp(suffix, *spelling) == 0 && total < 0x1p53) {
                                *value = (uint64_t)total;
                                return true;
                        }
                }
        return false;
}

int size_parse(const char *text, uint64_t *bytes, Error *error) {
        if (!quantity_parse(text, size_units, bytes))
                return error_set(error, EINVAL, "Write it like 512M or 4G.", "'%s' is not a size", text);
        return 0;
}

int duration_parse(const char *text, uint64_t *ms, Error *error) {
        if (!quantity_parse(text, duration_units, ms))
                return error_set(error, EINVAL, "Write it like 90s, 30m or 2h.", "'%s' is not a duration", text);
        return 0;
}

static const Unit *largest_unit(const Unit *unit, uint64_t value) {
        while (unit[1].factor && unit[1].factor <= value)
                unit++;
        return unit;
}

ShortText size_format(uint64_t bytes) {
        ShortText out;
        const Unit *unit = largest_unit(size_units, bytes);
        uint64_t whole = bytes / unit->factor, tenths = bytes % unit->factor * 10 / unit->factor;
        if (tenths && whole < 100)
                snprintf(out.text, sizeof(out.text), "%" PRIu64 ".%" PRIu64 " %s", whole, tenths, unit->spellings[0]);
        else
                snprintf(out.text, sizeof(out.text), "%" PRIu64 " %s", whole, unit->spellings[0]);
        return out;
}

ShortText duration_format(uint64_t ms) {
        ShortText out;
        const Unit *unit = largest_unit(duration_units, ms);
        snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", ms / unit->factor, unit->spellings[0]);
        return out;
}

ShortText time_format(uint64_t realtime_ms) {
        ShortText out;
        struct tm parts;
        time_t seconds = (time_t)(realtime_ms / 1000);
        size_t used = strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
        snprintf(out.text + used, sizeof(out.text) - used, ".%03uZ", (unsigned)(realtime_ms % 1000));
        return out;
}
