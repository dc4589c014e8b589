use crate::support::*;
use nibkern::*;

const K: usize = 24;

#[test]
fn embeds_and_reports_a_bad_id() -> Result {
    let rows = values(5 * K, 1);
    let expected: Vec<_> = [&rows[4 * K..], &rows[..K]].concat().iter().map(|x| 2.0 * x).collect();
    for device in devices() {
        let rows = upload(device, Dtype::F16, &rows, &[5, K])?;
        let table = Weight::new(rows.view())?;
        let mut out = Tensor::zeros(Dtype::F32, device, &[2, K])?;
        let good = upload(device, Dtype::I32, &[4, 0], &[2])?;
        Exec::new(device).embed(out.view_mut(), &table, good.view(), 2.0)?;
        assert_eq!(download(&out)?, expected);

        // A GPU's faults with no status word would reach the other tests' threads.
        let bad = upload(device, Dtype::I32, &[4, 5], &[2])?;
        if device == Device::Cpu {
            let result = Exec::new(device).embed(out.view_mut(), &table, bad.view(), 0.0);
            assert_refused(result, Status::Invalid, "ids[1]");
        }
        let mut words = Tensor::zeros(Dtype::U32, device, &[2])?;
        let mut exec = Exec::new(device).with_status_word(words.view_mut().slice(0, 1..2)?)?;
        exec.embed(out.view_mut(), &table, bad.view(), 0.0)?;
        assert_eq!(download(&words)?, [0.0, sys::NBK_FAULT_INDEX as f32]);
    }
    Ok(())
}

#[test]
fn a_norm_takes_each_kind_of_residual() -> Result {
    let (x, old, weight) = (values(K, 2), values(K, 3), values(K, 4));
    let plus_old = |row: &[f32]| row.iter().zip(&old).map(|(a, b)| a + b).collect::<Vec<_>>();
    let (plain, sum) = (rms_norm(&x, &weight, 0.5), plus_old(&x));
    let of_sum = rms_norm(&sum, &weight, 0.5);
    for device in devices() {
        let row = |data: &[f32]| upload(device, Dtype::F32, data, &[K]);
        let (x, weight, mut stream) = (row(&x)?, row(&weight)?, row(&old)?);
        let norm = |residual: NormResidual| {
            let mut out = Tensor::zeros(Dtype::F32, device, &[K])?;
            let options = NormOptions { residual, ..Default::default() };
            Exec::new(device).rms_norm(
                out.view_mut(),
                x.view(),
                Some(weight.view()),
                0.5,
                options,
            )?;
            download(&out)
        };
        assert_close(&norm(NormResidual::None)?, &plain, 1e-5);
        assert_close(&norm(NormResidual::Add(stream.view()))?, &of_sum, 1e-5);
        assert_close(&norm(NormResidual::AddAfter(stream.view()))?, &plus_old(&plain), 1e-5);
        assert_close(&norm(NormResidual::Update(stream.view_mut()))?, &of_sum, 1e-5);
        assert_eq!(download(&stream)?, sum);
    }
    Ok(())
}

#[test]
fn gates_the_halves_of_one_tensor() -> Result {
    let both = values(2 * K, 5);
    let expected: Vec<_> = (0..K).map(|i| silu(both[i]) * both[K + i]).collect();
    for device in devices() {
        let both = upload(device, Dtype::F32, &both, &[2 * K])?;
        let both = both.view().reshape(&[2, K])?;
        let (gate, up) = (both.slice(0, 0..1)?, both.slice(0, 1..2)?);
        let mut out = Tensor::zeros(Dtype::F32, device, &[1, K])?;
        Exec::new(device).gate(out.view_mut(), gate, up, Activation::Silu, 0.0)?;
        assert_close(&download(&out)?, &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn picks_tokens() -> Result {
    const ROWS: usize = 64;
    for device in devices() {
        let logits = upload(device, Dtype::F32, &[0.0, 0.2, -0.1, 0.1].repeat(ROWS), &[ROWS, 4])?;
        let mut workspace = Tensor::zeros(Dtype::U8, device, &[argmax_workspace(ROWS, 4)?])?;
        let mut exec = Exec::new(device).with_workspace(workspace.view_mut())?;
        let mut out = Tensor::zeros(Dtype::I32, device, &[ROWS])?;
        exec.argmax(out.view_mut(), logits.view())?;
        assert_eq!(download(&out)?, [1.0; ROWS]);

        let seeds = upload(device, Dtype::I64, &Vec::from_iter(0..ROWS as i64), &[ROWS])?;
        let top_k = upload(device, Dtype::I32, &[2; ROWS], &[ROWS])?;
        let options = SampleOptions { top_k: Some(top_k.view()), ..Default::default() };
        exec.sample(out.view_mut(), logits.view(), seeds.view(), seeds.view(), options)?;
        let mut tokens = download(&out)?;
        tokens.sort_by(f32::total_cmp);
        tokens.dedup();
        assert_eq!(tokens, [1.0, 3.0]);
    }
    Ok(())
}
