// Tells the codes of a quantized weight from plain tensors, with no config to go by. Passed on as
// plain numbers, codes would give a wrong model and no sign of it.
#ifndef CPP_IO_CODES_H
#define CPP_IO_CODES_H

#include <nibkern/io/safetensors.h>

// What a checkpoint's tensors show when they are seen together.
typedef struct nbk_survey {
  const nbk_safetensors_contents *stored;
  // The type of all its parameters, if they have just one. That is a plain cast, however narrow:
  // scales never have the type of their codes.
  nbk_dtype cast;
  bool is_mixed;
  bool names_a_scale;
  // The cast took in a norm's weight too, as no quantizer does, and no weight has a scale.
  bool is_whole_cast;
} nbk_survey;

nbk_survey nbk_survey_tensors(const nbk_safetensors_contents *stored);

// Whether one of survey->stored holds codes. `declared` is whether a config says that some do.
bool nbk_holds_codes(const nbk_survey *survey, const nbk_safetensors_entry *tensor, bool declared);

// Whether its name makes it the scale or zero point of a weight, whatever that weight's type.
bool nbk_is_weight_scale(const nbk_safetensors_entry *tensor, bool declared);

// A format in which a weight is of little use without a scale.
bool nbk_can_be_codes(nbk_dtype dtype);

#endif  // CPP_IO_CODES_H
