/* Stands in for NVIDIA's libnvidia-ml.so.1. MOCK_NVML_FAULT chooses something to go wrong. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    GPU_IS_LOST = 15,
};

typedef struct {
    const char *name, *uuid;
    unsigned minor, pci_bus;
} card;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} pci_info;

/* In NVML's order, which is neither that of the device files nor that of the bus. */
static const card CARDS[] = {
    {"NVIDIA A10", "GPU-cccccccc-0000-0000-0000-000000000002", 2, 0x41},
    {"NVIDIA A100-SXM4-80GB", "GPU-aaaaaaaa-0000-0000-0000-000000000000", 0, 0xc1},
    {"NVIDIA A100-SXM4-80GB", "GPU-dddddddd-0000-0000-0000-000000000003", 3, 0x81},
    {"NVIDIA GeForce RTX 2080 Ti", "GPU-bbbbbbbb-0000-0000-0000-000000000001", 1, 0x01},
};
static const unsigned COUNT = sizeof CARDS / sizeof *CARDS;
static unsigned users;

static bool fault(const char *name) {
    const char *chosen = getenv("MOCK_NVML_FAULT");
    return chosen && !strcmp(chosen, name);
}

static int copy(char *out, unsigned size, const char *text) {
    if (!users) return UNINITIALIZED;
    return (unsigned)snprintf(out, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    if (fault("no-driver")) return DRIVER_NOT_LOADED;
    users++;
    return SUCCESS;
}

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    users--;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = COUNT;
    return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const card **handle) {
    if (index >= COUNT) return INVALID_ARGUMENT;
    if (index == 1 && fault("lost-card")) return GPU_IS_LOST;
    *handle = &CARDS[index];
    return SUCCESS;
}

int nvmlDeviceGetName(const card *handle, char *out, unsigned size) {
    return copy(out, size, handle->name);
}

int nvmlDeviceGetUUID(const card *handle, char *out, unsigned size) {
    return copy(out, size, handle->uuid);
}

int nvmlDeviceGetMinorNumber(const card *handle, unsigned *minor) {
    if (fault("no-files")) return NOT_SUPPORTED;
    *minor = handle->minor;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(const card *handle, pci_info *info) {
    *info = (pci_info){.bus = handle->pci_bus};
    snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", handle->pci_bus);
    return SUCCESS;
}
