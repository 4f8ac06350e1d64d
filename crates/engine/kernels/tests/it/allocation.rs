#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anabranch_kernels::*;
use anabranch_team::Team;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_second_round_allocates_nothing() {
    let (team, pair) = (Team::serial(), Team::new(2));
    let (data, mut out) = (vec![1.0f32; 1 << 14], vec![0.0f32; 1 << 14]);
    let window = Window {
        batch: 1,
        input: [8, 8],
        size: [3, 3],
        strides: [1, 1],
        dilations: [1, 1],
        padding: [[1, 1]; 2],
    };
    let conv = Conv { window, in_channels: 4, out_channels: 4, groups: 1 };
    let (mut packed, mut filter) = (Packed::default(), PackedFilter::default());
    let mut round = || {
        let square = Matrix::new(&data, 128, 128);
        matmul(team, square, square.transposed(), Output::new(&mut out));
        packed.pack(team, square);
        matmul_packed(team, square, &packed, Output::new(&mut out));
        f32::pack_filter(team, &conv, &data[..144], &mut filter);
        f32::conv2d(team, &conv, [&data[..256], &data[..144]], None, &mut out[..256]);
        conv2d_input_gradient(team, &conv, &data[..144], &data[..256], &mut out[..256]);
        conv2d_filter_gradient(team, &conv, &data[..256], &data[..256], &mut out[..144]);
        let copy = StridedCopy::new(4, &[128, 128], &[1, 128], &[128, 1]);
        copy.run(bytemuck::cast_slice(&data), 0, bytemuck::cast_slice_mut(&mut out), 0);
        pair.run(8, |_| {});
    };
    round();
    let before = ALLOCATIONS.get();
    round();
    assert_eq!(ALLOCATIONS.get(), before);
}
