/* Keeping a table on the device equal to one on the host, by sending only what differs. */
#ifndef GPU_HOST_MIRROR_CUH
#define GPU_HOST_MIRROR_CUH

#include "gpu/kernels/kernels.cuh"

namespace gpu {

/* Zeroed, it is empty. */
struct mirror {
    struct allocation on_device;
    struct allocation sent; /* on the host: what the device holds once its queue has run */
    size_t known;           /* the bytes of `sent` that can be relied on */
};

/* If the table has to grow, its contents are lost and will be sent again. */
optim_status reserve_mirror(struct heap *heap, mirror *table, size_t bytes);
void release_mirror(struct heap *heap, mirror *table);

/* Gathers changes to any mirrors into as few launches as it can. After a failure, the caller must
 * set `known` to 0 in each of them. */
class sender {
  public:
    explicit sender(void *to_stream) : stream(to_stream) {}

    /* Sends those of rows [first, end) that differ. */
    template <class Row>
    optim_status send(mirror *table, const Row *rows, size_t first, size_t end) {
        static_assert(sizeof(Row) % sizeof(uint64_t) == 0, "a patch holds whole words");
        return send_bytes(table, reinterpret_cast<const char *>(rows), first * sizeof(Row),
                          end * sizeof(Row), sizeof(Row));
    }

    optim_status flush();

  private:
    optim_status send_bytes(mirror *table, const char *rows, size_t first, size_t end,
                            size_t row_bytes);
    optim_status append(uint64_t address, const char *row, size_t row_bytes);

    void *stream;
    patch changes = {};
    int64_t open_entry = 0;
    uint64_t open_end = 0; /* the address that would extend that entry */
};

} // namespace gpu

#endif
