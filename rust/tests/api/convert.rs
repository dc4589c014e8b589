use crate::support::*;
use nibkern::*;

#[test]
fn rounds_to_bf16_and_transposes() -> Result {
    let floats = [1.0, 1.003_906_3, 1.011_718_8, -0.1, std::f32::consts::PI, 1e-20];
    let rounded = |x: f32| (x.to_bits() + 0x7FFF + ((x.to_bits() >> 16) & 1)) & 0xFFFF_0000;
    let expected = [0, 3, 1, 4, 2, 5].map(|i| f32::from_bits(rounded(floats[i])));
    for device in devices() {
        let input = upload(device, Dtype::F32, &floats, &[2, 3])?;
        let mut out = Tensor::zeros(Dtype::BF16, device, &[3, 2])?;
        Exec::new(device).cast(
            out.view_mut(),
            input.view().permute(&[1, 0])?,
            Default::default(),
        )?;
        assert_eq!(download(&out)?, expected);
    }
    Ok(())
}

#[test]
fn casts_a_reversed_slice_into_nibbles() -> Result {
    let mut bytes = [0xFFu8; 3];
    let out = ViewMut::with_layout(&mut bytes, Layout::new(Dtype::I4, &[3]).offset(1))?;
    let reversed = Layout::new(Dtype::F32, &[3]).strides(&[-1]).offset(2);
    let input = View::with_layout(&[100f32, -2.9, 1.9], reversed)?;
    let options = CastOptions { rounding: Rounding::TowardZero, ..Default::default() };
    Exec::new(Device::Cpu).cast(out, input, options)?;
    assert_eq!(bytes, [0x1F, 0x7E, 0xFF]);
    Ok(())
}

#[test]
fn overflow_is_an_option() -> Result {
    for (overflow, expected) in [(Overflow::Default, 0x7C00u16), (Overflow::Saturate, 0x7BFF)] {
        let mut half = [0];
        let out = ViewMut::with_layout(&mut half, Layout::new(Dtype::F16, &[]))?;
        let options = CastOptions { overflow, ..Default::default() };
        Exec::new(Device::Cpu).cast(out, View::new(&[1e6f32], &[])?, options)?;
        assert_eq!(half, [expected]);
    }
    Ok(())
}

#[test]
fn formats_have_names_and_sizes() {
    assert_eq!(Dtype::from_name("f6_e2m3"), Some(Dtype::F6_E2M3));
    assert_eq!((Dtype::F6_E2M3.name(), Dtype::F6_E2M3.bits()), ("f6_e2m3", 6));
    assert_eq!([Dtype::from_name("f17"), Dtype::from_name("f16\0")], [None, None]);
}
