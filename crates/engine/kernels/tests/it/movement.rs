use anabranch_kernels::*;
use fastrand::Rng;

const SIZES: [usize; 6] = [1, 2, 4, 8, 16, 24];

fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// The strides, offset and length of a view whose axes are permuted, spaced out and reversed.
fn view(rng: &mut Rng, shape: &[usize], may_broadcast: bool) -> (Vec<isize>, usize, usize) {
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut offset, mut len) = (vec![0; shape.len()], 0, 1);
    for axis in order {
        let step = rng.choice([1, 1, 1, 1, 1, 2, -1, isize::from(!may_broadcast)]).unwrap();
        strides[axis] = step * len as isize;
        offset += if step < 0 { shape[axis].saturating_sub(1) * len } else { 0 };
        len *= (shape[axis] * step.unsigned_abs()).max(1);
    }
    (strides, offset, len)
}

#[test]
fn strided_copies() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..600 {
        let (size, rank) = (rng.choice(SIZES).unwrap(), rng.usize(..5));
        let shape: Vec<_> = (0..rank).map(|_| rng.usize(..[0, 99, 45, 11, 5][rank])).collect();
        let (from_strides, from_offset, from_len) = view(&mut rng, &shape, true);
        let (to_strides, to_offset, to_len) = view(&mut rng, &shape, false);
        let (from, mut out) = (bytes(&mut rng, from_len * size), bytes(&mut rng, to_len * size));
        let mut expected = out.clone();
        for mut rest in 0..shape.iter().product() {
            let (mut source, mut target) = (from_offset as isize, to_offset as isize);
            for axis in 0..rank {
                source += (rest % shape[axis]) as isize * from_strides[axis];
                target += (rest % shape[axis]) as isize * to_strides[axis];
                rest /= shape[axis];
            }
            expected[target as usize * size..][..size]
                .copy_from_slice(&from[source as usize * size..][..size]);
        }
        StridedCopy::new(size, &shape, &from_strides, &to_strides).run(
            &from,
            from_offset,
            &mut out,
            to_offset,
        );
        assert!(out == expected, "{size} bytes, {shape:?}, {from_strides:?} to {to_strides:?}");
    }
}

#[test]
#[should_panic(expected = "outside its source")]
fn a_copy_out_of_bounds_is_refused() {
    StridedCopy::new(1, &[4], &[-1], &[1]).run(&[0; 4], 2, &mut [0; 4], 0);
}

#[test]
fn masks_select_what_gather_does() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let size = rng.choice(SIZES).unwrap();
        let axes = Axes::new(rng.usize(..4), rng.usize(..600), rng.choice([0, 1, 1, 2]).unwrap());
        let density = rng.u8(..);
        let mask: Vec<u8> = (0..axes.len).map(|_| rng.u8(..).saturating_sub(density)).collect();
        let kept: Vec<i64> = (0..axes.len as i64).filter(|&i| mask[i as usize] != 0).collect();
        let mut positions = vec![0; count_nonzero(&mask)];
        assert_eq!(nonzero(&mask, &mut positions), kept.len());
        assert_eq!(positions, kept);

        let (from, row) = (bytes(&mut rng, axes.elements() * size), axes.inner * size);
        let rows = from.chunks(row.max(1)).zip(mask.iter().cycle());
        let expected: Vec<u8> =
            rows.filter(|(_, keep)| **keep != 0).flat_map(|(row, _)| row).copied().collect();
        let (mut compressed, mut gathered) = (vec![0; expected.len()], vec![0; expected.len()]);
        assert_eq!(compress(size, axes, &from, &mask, &mut compressed), kept.len());
        gather(
            anabranch_team::Team::serial(),
            size,
            axes,
            &from,
            Indices::I64(&kept),
            &mut gathered,
        )
        .unwrap();
        assert!(compressed == expected && gathered == expected, "{size} bytes, {axes:?}");
    }
}

#[test]
fn a_bad_index_is_reported_and_nothing_is_written() {
    let (axes, mut out) = (Axes::new(1, 2, 1), [7u8, 7]);
    assert_eq!(
        gather(anabranch_team::Team::serial(), 1, axes, &[1, 2], Indices::I32(&[0, -1]), &mut out),
        Err(BadIndex { position: 1, index: -1 })
    );
    assert_eq!(out, [7, 7]);
}
