/* Where PyTorch is, and which release. Reads a file, so no lock may be held. */
#ifndef KL_TORCH_VERSION_H
#define KL_TORCH_VERSION_H

/* `inside` is any address in one of its libraries. */
void kl_torch_locate(const void *inside);

/* Puts both in the trace, if they are known. */
void kl_torch_announce(void);

#endif
