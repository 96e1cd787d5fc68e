/* Everything is hidden but the hooks. exports.map also hides the libraries that are linked in. */
#ifndef KL_INJECTOR_EXPORT_H
#define KL_INJECTOR_EXPORT_H

#define KL_EXPORT __attribute__((visibility("default")))

#endif
