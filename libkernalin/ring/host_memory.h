/* Keeps the host's memory use in the file's status area, since the kernel's OOM killer leaves no
 * word in the process that it kills. Compressor thread only, once it is open. */
#ifndef KL_RING_HOST_MEMORY_H
#define KL_RING_HOST_MEMORY_H

void kl_host_memory_open(void);
void kl_host_memory_update(void);

/* In a forked child: closes the parent's descriptors. */
void kl_host_memory_forget(void);

#endif
