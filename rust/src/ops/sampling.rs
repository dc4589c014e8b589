use crate::error::{narrow, query_bytes};
use crate::view::or_null;
use crate::{sys, Exec, Result, View, ViewMut};
use std::ptr;

/// The options of [`Exec::sample`], each with a value for every row.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct SampleOptions<'a> {
    pub temperature: Option<View<'a>>,
    pub top_k: Option<View<'a>>,
    pub top_p: Option<View<'a>>,
    pub min_p: Option<View<'a>>,
}

impl Exec<'_> {
    /// `nbk_argmax`: the index of each row's greatest logit.
    pub fn argmax(&mut self, out: ViewMut, logits: View) -> Result {
        self.run(&out, |exec| unsafe {
            sys::nbk_argmax(exec, out.as_raw(), logits.as_raw(), ptr::null())
        })
    }

    /// `nbk_sample`: draws a token for each row, from that row's seed and position.
    pub fn sample(
        &mut self,
        out: ViewMut,
        logits: View,
        seeds: View,
        positions: View,
        options: SampleOptions,
    ) -> Result {
        let raw = sys::nbk_sample_options {
            temperature: or_null(&options.temperature),
            top_k: or_null(&options.top_k),
            top_p: or_null(&options.top_p),
            min_p: or_null(&options.min_p),
            ..Default::default()
        };
        let (seeds, positions) = (seeds.as_raw(), positions.as_raw());
        self.run(&out, |exec| unsafe {
            sys::nbk_sample(exec, out.as_raw(), logits.as_raw(), seeds, positions, &raw)
        })
    }
}

/// The bytes of workspace for [`Exec::argmax`] of up to that size.
pub fn argmax_workspace(rows: usize, vocabulary: usize) -> Result<usize> {
    let (rows, vocabulary) = (narrow("rows", rows)?, narrow("vocabulary", vocabulary)?);
    query_bytes(|bytes| unsafe { sys::nbk_argmax_workspace(bytes, rows, vocabulary, ptr::null()) })
}
