//! What keeps safe code inside its own memory.

use crate::support::*;
use nibkern::{Status::*, *};

#[test]
fn a_view_is_accepted_just_when_every_element_is_in_its_slice() {
    let bytes = [0u8; 6];
    for dtype in [Dtype::U4, Dtype::F6_E2M3, Dtype::U8, Dtype::F16, Dtype::F32] {
        for case in 0..4 * 4 * 9 * 9 * 13 {
            let (rows, columns, offset) = (case % 4, case / 4 % 4, case / (16 * 81));
            let strides = [case / 16 % 9 - 4, case / (16 * 9) % 9 - 4];
            let fits = (0..rows * columns).all(|i| {
                let at = offset + i / columns * strides[0] + i % columns * strides[1];
                at >= 0 && (at as usize + 1) * dtype.bits() <= 8 * bytes.len()
            });
            let shape = [rows as usize, columns as usize];
            let layout = Layout::new(dtype, &shape).strides(&strides).offset(offset as usize);
            assert_eq!(View::with_layout(&bytes, layout).is_ok(), fits, "{layout:?}");
        }
    }
}

#[test]
fn bad_layouts_say_why() {
    let mut data = [0f32; 6];
    assert_refused(ViewMut::new(&mut data, &[7]), Invalid, "0 to 6, but the memory holds 6 of f32");
    assert_refused(View::new(&data, &[5]), Invalid, "the slice's 6 elements");
    assert_refused(View::new(&data, &[usize::MAX]), TooLarge, "an extent");
    assert_refused(View::new(&data, &[1 << 32, 1 << 32]), TooLarge, "nbk_view_init");
    assert_refused(View::new(&data, &[1; 9]), TooLarge, "rank 9");
    let layout = Layout::new(Dtype::F32, &[3, 2]);
    assert_refused(View::with_layout(&data, layout.strides(&[1])), Invalid, "strides [1]");
    assert_refused(View::with_layout(&data, layout.offset(usize::MAX)), Invalid, "reaches");
    for stride in [i64::MIN, i64::MAX] {
        let strides = [stride, 1];
        assert_refused(View::with_layout(&data, layout.strides(&strides)), TooLarge, "strides");
    }
}

#[test]
fn a_view_cannot_grow() -> Result {
    let view = View::new(&[0f32; 6], &[2, 3])?;
    assert_refused(view.slice(1, 2..4), Invalid, "do not fit");
    assert_refused(view.slice(1, std::ops::Range { start: 2, end: 1 }), Invalid, "do not fit");
    assert_refused(view.slice(2, 0..1), Invalid, "axis is 2");
    assert_refused(view.reshape(&[7]), Invalid, "does not hold");
    assert_refused(view.permute(&[0]), Invalid, "rank 2");
    assert_refused(view.permute(&[1, 1]), Invalid, "once");
    Ok(())
}

#[test]
fn an_exec_keeps_to_its_device() -> Result {
    let (mut data, input) = ([0f32], View::new(&[1f32], &[1])?);
    let mut out = ViewMut::new(&mut data, &[1])?;
    let mut gpu = Exec::new(Device::Cuda(0));
    assert_refused(
        gpu.cast(out.view_mut(), input, Default::default()),
        Invalid,
        "output is on Cpu",
    );
    assert_refused(gpu.copy(out.view_mut(), input), Invalid, "copy is on Cpu");
    assert_refused(gpu.with_workspace(ViewMut::new(&mut [0u8], &[1])?), Invalid, "on Cpu");

    // An Exec for the CPU would not wait for work on a GPU.
    let layout = Layout::new(Dtype::F32, &[0]);
    // SAFETY: it has no elements.
    let mut on_gpu =
        unsafe { ViewMut::from_raw_parts(std::ptr::null(), 0, Device::Cuda(0), layout) }?;
    let (mut cpu, mut out) = (Exec::new(Device::Cpu), out.slice(0, 0..0)?);
    assert_refused(cpu.copy(out.view_mut(), on_gpu.view()), Invalid, "copy is on Cuda(0)");
    assert_refused(
        cpu.cast(out.view_mut(), on_gpu.view(), Default::default()),
        Invalid,
        "on a GPU",
    );
    assert_refused(
        cpu.cast(on_gpu.view_mut(), out.view(), Default::default()),
        Invalid,
        "on Cuda(0)",
    );
    Ok(())
}

#[test]
fn a_workspace_and_a_status_word_are_whole() -> Result {
    let cpu = || Exec::new(Device::Cpu);
    let mut words = [0u32; 2];
    let repeated = ViewMut::with_layout(&mut words, Layout::new(Dtype::U8, &[99]).strides(&[0]))?;
    assert_refused(cpu().with_workspace(repeated), Invalid, "contiguous u8");
    assert_refused(cpu().with_status_word(ViewMut::new(&mut words[..0], &[0])?), Invalid, "one");
    assert_refused(cpu().with_status_word(ViewMut::new(&mut [0u8], &[1])?), Invalid, "u32");
    let mut bytes = [0u8; 8];
    let start = 1 - bytes.as_ptr() as usize % 2;
    let odd = ViewMut::with_layout(&mut bytes[start..], Layout::new(Dtype::U32, &[]))?;
    assert_refused(cpu().with_status_word(odd), Invalid, "aligned");
    Ok(())
}

#[test]
fn a_new_tensor_is_zeros() -> Result {
    for device in devices() {
        drop(upload(device, Dtype::F32, &[1f32; 999], &[999])?);
        assert_eq!(download(&Tensor::zeros(Dtype::F32, device, &[999])?)?, [0.0; 999]);
        assert_eq!(Tensor::zeros(Dtype::I4, device, &[0, 3])?.view().count(), 0);
    }
    Ok(())
}
