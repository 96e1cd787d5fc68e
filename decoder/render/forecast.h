/* Concluded forecasts, of which there is at least one, for people and for programs. */
#ifndef KL_RENDER_FORECAST_H
#define KL_RENDER_FORECAST_H

#include <stdio.h>

#include "decoder/findings/forecast.h"

void kl_render_forecast_text(FILE *out, struct kl_forecasts *forecasts, bool everything);
void kl_render_forecast_json(FILE *out, const struct kl_forecasts *forecasts);

#endif
