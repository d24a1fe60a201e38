#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "report.h"
#include "support.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "GCC " __VERSION__
#endif

static bool read_cpu_field(const char *field, char value[128]) {
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file)
        return false;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, field, strlen(field)) == 0 &&
                sscanf(line, "%*[^:]: %127[^\n]", value) == 1;
    fclose(file);
    return found;
}

/* Arm kernels give no model name, only the numbers of the maker and the design. */
static void report_cpu(void) {
    char name[400] = "unknown", maker[128] = "unknown", part[128] = "unknown";
    struct utsname system;
    if (!read_cpu_field("model name", name) && uname(&system) == 0) {
        read_cpu_field("CPU implementer", maker);
        read_cpu_field("CPU part", part);
        snprintf(name, sizeof name, "%s, implementer %s, part %s", system.machine, maker, part);
    }
    report_text("cpu", name);
}

void report_machine(void) {
    report_cpu();
    report_text("compiler", COMPILER);
    report_text("liboptim", optim_version());
    report_text("isa", optim_isa_name(default_context().isa));
}
