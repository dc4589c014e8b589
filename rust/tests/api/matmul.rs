use crate::support::*;
use nibkern::*;

const M: usize = 3;
const N: usize = 20;
const K: usize = 64;

fn product(x: &[f32], weight: &[f32]) -> Vec<f32> {
    x.chunks(K).flat_map(|x| weight.chunks(K).map(|row| dot(x, row))).collect()
}

#[test]
fn adds_a_bias_and_a_residual() -> Result {
    let (x, w, bias, old) = (values(M * K, 1), values(N * K, 2), values(N, 3), values(M * N, 4));
    let sums = product(&x, &w);
    // f32 holds all of these sums exactly.
    let expected: Vec<_> = (0..M * N).map(|i| sums[i] + bias[i % N] + old[i]).collect();
    for device in devices() {
        let x = upload(device, Dtype::BF16, &x, &[M, K])?;
        let w = upload(device, Dtype::BF16, &w, &[N, K])?;
        let bias = upload(device, Dtype::F32, &bias, &[N])?;
        let mut old = upload(device, Dtype::F32, &old, &[M, N])?;
        let mut out = Tensor::zeros(Dtype::F32, device, &[M, N])?;
        let (mut exec, weight) = (Exec::new(device), Weight::new(w.view())?);
        let options = MatmulOptions { bias: Some(bias.view()), ..Default::default() };

        let residual = Residual::Add(old.view());
        exec.matmul(out.view_mut(), x.view(), &weight, MatmulOptions { residual, ..options })?;
        assert_eq!(download(&out)?, expected);
        let residual = Residual::Out;
        exec.matmul(old.view_mut(), x.view(), &weight, MatmulOptions { residual, ..options })?;
        assert_eq!(download(&old)?, expected);
    }
    Ok(())
}

#[test]
fn fuses_a_norm_and_a_gate() -> Result {
    // The mean square plus epsilon is 4, so rounding the normalised x loses nothing.
    let x: Vec<_> = values(M * K, 5).iter().map(|x| x.signum()).collect();
    let (gate, up, norm) = (values(N * K, 6), values(N * K, 7), values(K, 8));
    let normed: Vec<_> = x.chunks(K).flat_map(|row| rms_norm(row, &norm, 3.0)).collect();
    let pairs = product(&normed, &gate).into_iter().zip(product(&normed, &up));
    let expected: Vec<_> = pairs.map(|(gate, up)| silu(gate) * up).collect();
    for device in devices() {
        let half = |data: &[f32], shape: &[usize]| upload(device, Dtype::F16, data, shape);
        let (x, norm) = (half(&x, &[M, K])?, half(&norm, &[K])?);
        let (gate, up) = (half(&gate, &[N, K])?, half(&up, &[N, K])?);
        let (gate, up) = (Weight::new(gate.view())?, Weight::new(up.view())?);
        let options = MatmulOptions {
            up: Some(&up),
            norm: Some(norm.view()),
            epsilon: 3.0,
            activation: Activation::Silu,
            ..Default::default()
        };
        let mut workspace =
            Tensor::zeros(Dtype::U8, device, &[matmul_workspace(M, &gate, options)?])?;
        let mut out = Tensor::zeros(Dtype::F32, device, &[M, N])?;
        let mut exec = Exec::new(device).with_workspace(workspace.view_mut())?;
        exec.matmul(out.view_mut(), x.view(), &gate, options)?;
        assert_close(&download(&out)?, &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn a_packed_weight_outlives_its_source_and_crosses_threads() -> Result {
    // Each group of 32 reaches 7 times its power-of-two scale, so quantizing loses nothing.
    let code = |i: usize| if i % 32 == 0 { 7.0 } else { (i * 11 % 15) as f32 - 7.0 };
    let w: Vec<_> = (0..N * K).map(|i| code(i) / (1 << (i / 32 % 3)) as f32).collect();
    let x = values(M * K, 9);
    let expected = product(&x, &w);
    for device in devices() {
        let weight = {
            let mut exec = Exec::new(device);
            let mut codes = Tensor::zeros(Dtype::I4, device, &[N, K])?;
            let mut scales = Tensor::zeros(Dtype::F16, device, &[N, K / 32])?;
            let out = Quantized::scaled(codes.view_mut(), scales.view_mut(), [1, 32]);
            assert_eq!(quantize_workspace(&out)?, 0);
            exec.quantize(out, upload(device, Dtype::F32, &w, &[N, K])?.view())?;
            let matrix = Quantized::scaled(codes.view(), scales.view(), [1, 32]);
            assert_refused(Weight::quantized(&matrix), Status::Unsupported, "nbk_weight_pack");
            exec.pack(&matrix)?.clone()
        };
        assert_eq!(weight.shape(), [N, K]);
        let x = upload(device, Dtype::F16, &x, &[M, K])?;
        let mut out = Tensor::zeros(Dtype::F32, device, &[M, N])?;
        let run =
            || Exec::new(device).matmul(out.view_mut(), x.view(), &weight, Default::default());
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())?;
        assert_eq!(download(&out)?, expected);
    }
    Ok(())
}
