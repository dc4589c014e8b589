use nibkern::*;

/// The CPU, and GPU 0 if there is one.
pub fn devices() -> Vec<Device> {
    match Device::cuda_count() {
        Ok(_) => vec![Device::Cpu, Device::Cuda(0)],
        Err(error) if std::env::var_os("NBK_TEST_REQUIRE_GPU").is_some() => panic!("{error}"),
        Err(_) => vec![Device::Cpu],
    }
}

/// Multiples of 1/16 in [-1, 1), which f16 and bf16 hold exactly.
pub fn values(count: usize, seed: u32) -> Vec<f32> {
    let next = |state: &u32| Some(state.wrapping_mul(1664525).wrapping_add(1013904223));
    let states = std::iter::successors(Some(seed), next).skip(2).take(count);
    states.map(|state| (state >> 27) as f32 / 16.0 - 1.0).collect()
}

pub fn upload<T: Element>(
    device: Device,
    dtype: Dtype,
    data: &[T],
    shape: &[usize],
) -> Result<Tensor> {
    let mut host = Tensor::zeros(dtype, Device::Cpu, shape)?;
    Exec::new(Device::Cpu).cast(host.view_mut(), View::new(data, shape)?, Default::default())?;
    let mut tensor = Tensor::zeros(dtype, device, shape)?;
    Exec::new(device).copy(tensor.view_mut(), host.view())?;
    Ok(tensor)
}

pub fn download(tensor: &Tensor) -> Result<Vec<f32>> {
    let view = tensor.view();
    let mut host = Tensor::zeros(view.dtype(), Device::Cpu, &view.shape())?;
    Exec::new(view.device()).copy(host.view_mut(), view)?;
    let mut floats = vec![0.0; view.count()];
    let out = ViewMut::new(&mut floats, &view.shape())?;
    Exec::new(Device::Cpu).cast(out, host.view(), Default::default())?;
    Ok(floats)
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

pub fn rms_norm(row: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    let rms = (dot(row, row) / row.len() as f32 + epsilon).sqrt();
    row.iter().zip(weight).map(|(x, weight)| x * weight / rms).collect()
}

#[track_caller]
pub fn assert_close(got: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(got.len(), expected.len());
    for (i, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "element {i} is {got}, not {expected}");
    }
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, status: Status, text: &str) {
    let error = result.err().expect("the call succeeded");
    assert!(error.status == status && error.message.contains(text), "{error:?}");
}
