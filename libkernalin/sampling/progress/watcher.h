/* Records how far each stream has got, by its progress marks. Nothing here calls the driver. */
#ifndef KL_SAMPLING_PROGRESS_WATCHER_H
#define KL_SAMPLING_PROGRESS_WATCHER_H

/* Compressor thread, every few milliseconds. Records a stream only as it stops and as it goes on.
 */
void kl_progress_watch(void);

/* Any thread, with kl_self.busy set. Records every stream. */
void kl_progress_record_at_error(void);

#endif
