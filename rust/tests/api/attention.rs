use crate::support::*;
use nibkern::*;

const TOKENS: usize = 7;
const Q_HEADS: usize = 4;
const KV_HEADS: usize = 2;
const HEADS: usize = Q_HEADS + 2 * KV_HEADS;
const D: usize = 16;

// Two requests, of 5 tokens in pages 2 and 0, and of 2 in page 1. A page holds 4.
const STARTS: [i32; 3] = [0, 5, 7];
const POSITIONS: [i32; TOKENS] = [0, 1, 2, 3, 4, 0, 1];
const SLOTS: [i32; TOKENS] = [8, 9, 10, 11, 0, 4, 5];

/// Causal attention, and its lse, from a fused [tokens, heads, D] QKV.
fn oracle(qkv: &[f32], cos: &[f32], sin: &[f32], window: usize) -> (Vec<f32>, Vec<f32>) {
    let head = |token: usize, head: usize| &qkv[(token * HEADS + head) * D..][..D];
    let rotated = |token: usize, h: usize| {
        let (x, y) = head(token, h).split_at(D / 2);
        let row = POSITIONS[token] as usize * D / 2;
        let low = (0..D / 2).map(|i| x[i] * cos[row + i] - y[i] * sin[row + i]);
        let high = (0..D / 2).map(|i| y[i] * cos[row + i] + x[i] * sin[row + i]);
        low.chain(high).collect::<Vec<_>>()
    };
    let (mut out, mut lse) = (vec![], vec![]);
    for (token, &position) in POSITIONS.iter().enumerate() {
        let seen = token - (position as usize).min(window - 1)..=token;
        for h in 0..Q_HEADS {
            let k = Q_HEADS + h / (Q_HEADS / KV_HEADS);
            let mass = |j| (dot(&rotated(token, h), &rotated(j, k)) / (D as f32).sqrt()).exp();
            let total: f32 = seen.clone().map(mass).sum();
            let sum =
                |i: usize| seen.clone().map(|j| mass(j) * head(j, k + KV_HEADS)[i]).sum::<f32>();
            out.extend((0..D).map(|i| sum(i) / total));
            lse.push(total.ln());
        }
    }
    (out, lse)
}

fn check(mut exec: Exec, window: usize, is_one_call: bool) -> Result {
    let device = exec.device();
    // With these tables, f16 holds the rotated values exactly.
    let (qkv, cos, sin) =
        (values(TOKENS * HEADS * D, 1), values(5 * D / 2, 2), values(5 * D / 2, 3));
    let expected = oracle(&qkv, &cos, &sin, window);

    let half = |data: &[f32], shape: &[usize]| upload(device, Dtype::F16, data, shape);
    let indices = |data: &[i32], shape: &[usize]| upload(device, Dtype::I32, data, shape);
    let (qkv, cos, sin) =
        (half(&qkv, &[TOKENS, HEADS, D])?, half(&cos, &[5, D / 2])?, half(&sin, &[5, D / 2])?);
    let (positions, slots) = (indices(&POSITIONS, &[TOKENS])?, indices(&SLOTS, &[TOKENS])?);
    let (pages, lengths) = (indices(&[2, 0, 1, -1], &[2, 2])?, indices(&[5, 2], &[2])?);
    let starts = indices(&STARTS, &[3])?;
    let mut keys = Tensor::zeros(Dtype::F16, device, &[3, 4, KV_HEADS, D])?;
    let mut values = Tensor::zeros(Dtype::F16, device, &[3, 4, KV_HEADS, D])?;
    let mut q = Tensor::zeros(Dtype::F16, device, &[TOKENS, Q_HEADS, D])?;
    let mut out = Tensor::zeros(Dtype::F32, device, &[TOKENS, Q_HEADS, D])?;
    let mut lse = Tensor::zeros(Dtype::F32, device, &[TOKENS, Q_HEADS])?;

    let (mut k_cache, mut v_cache) = (Cache::new(keys.view_mut()), Cache::new(values.view_mut()));
    let k = qkv.view().slice(1, Q_HEADS..Q_HEADS + KV_HEADS)?;
    let v = qkv.view().slice(1, Q_HEADS + KV_HEADS..HEADS)?;
    let queries = Queries::Into { out: q.view_mut(), q: qkv.view().slice(1, 0..Q_HEADS)? };
    let rope = Some(Rope::new(positions.view(), cos.view(), sin.view(), queries));
    let append = AppendOptions { rope, ..Default::default() };
    let table = PageTable { pages: pages.view(), lengths: lengths.view(), indptr: None };
    let options = AttentionOptions {
        query_starts: Some(starts.view()),
        lse: Some(lse.view_mut()),
        window,
        ..Default::default()
    };
    if is_one_call {
        let (out, slots, keys, values) = (out.view_mut(), slots.view(), &mut k_cache, &mut v_cache);
        exec.append_attention(out, keys, values, k, v, slots, None, &table, append, options)?;
    } else {
        exec.cache_append(&mut k_cache, &mut v_cache, k, v, slots.view(), append)?;
        let (k_cache, v_cache) = (k_cache.view(), v_cache.view());
        assert!(attention_workspace(q.view(), &k_cache, &v_cache, &table, &options)? < 256 << 20);
        exec.attention(out.view_mut(), q.view(), &k_cache, &v_cache, &table, options)?;
    }
    exec.synchronize()?;
    // A GPU rounds each probability to 11 bits.
    assert_close(&download(&out)?, &expected.0, 1e-3);
    assert_close(&download(&lse)?, &expected.1, 1e-3);
    Ok(())
}

#[test]
fn appends_with_rope_and_attends() -> Result {
    for device in devices() {
        check(Exec::new(device), TOKENS, false)?;
        check(Exec::new(device), 3, false)?;
        check(Exec::new(device), 3, true)?;
        if let Device::Cuda(gpu) = device {
            // SAFETY: `check` synchronises before it reads or frees anything.
            let mut exec = unsafe { Exec::on_stream(gpu, std::ptr::null_mut()) };
            exec.set_overlap(true);
            check(exec, TOKENS, false)?;
        }
    }
    Ok(())
}
