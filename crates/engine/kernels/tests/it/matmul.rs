use anabranch_kernels::*;
use anabranch_team::Team;
use fastrand::Rng;

use crate::whole_numbers;

struct Operand<T> {
    data: Vec<T>,
    shape: [usize; 2],
    stride: usize,
    is_transposed: bool,
}

impl<T: Float> Operand<T> {
    fn new(rng: &mut Rng, rows: usize, columns: usize) -> Self {
        let is_transposed = rng.bool();
        let shape = if is_transposed { [columns, rows] } else { [rows, columns] };
        let stride = shape[1] + rng.choice([0, 0, 3]).unwrap();
        Self { data: whole_numbers(rng, shape[0] * stride), shape, stride, is_transposed }
    }

    fn matrix(&self) -> Matrix<'_, T> {
        Matrix::strided(&self.data, self.shape[0], self.shape[1], self.stride)
            .transposed_if(self.is_transposed)
    }

    fn get(&self, row: usize, column: usize) -> T {
        let (row, column) = if self.is_transposed { (column, row) } else { (row, column) };
        self.data[row * self.stride + column]
    }
}

fn check<T: Float>(rng: &mut Rng, team: &Team, [m, k, n]: [usize; 3]) {
    let (a, b) = (Operand::<T>::new(rng, m, k), Operand::<T>::new(rng, k, n));
    let stride = n + rng.choice([0, 0, 5]).unwrap();
    let before = whole_numbers::<T>(rng, m * stride);
    let addend = rng.choice([Addend::Nothing, Addend::Output]).unwrap();
    let mut expected = before.clone();
    for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
        let start = match addend {
            Addend::Nothing => T::zero(),
            Addend::Output => before[row * stride + column],
        };
        expected[row * stride + column] =
            (0..k).fold(start, |sum, i| sum + a.get(row, i) * b.get(i, column));
    }
    let (mut plain, mut packed) = (before.clone(), before);
    matmul(
        team,
        a.matrix(),
        b.matrix(),
        Output::new(&mut plain).with_row_stride(stride).plus(addend),
    );
    let out = Output::new(&mut packed).with_row_stride(stride).plus(addend);
    matmul_packed(team, a.matrix(), &Packed::new(team, b.matrix()), out);
    let case = format!("{m}x{k}x{n}, transposed {:?}", [a.is_transposed, b.is_transposed]);
    assert!(plain == expected, "{case}");
    assert!(packed == expected, "packed {case}");
}

#[test]
fn small_and_odd_shapes() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..400 {
        let shape = [20, 40, 70]
            .map(|most| if rng.u8(..5) == 0 { rng.usize(..3) } else { rng.usize(..most) });
        check::<f32>(&mut rng, Team::serial(), shape);
        check::<f64>(&mut rng, Team::serial(), shape);
    }
}

#[test]
fn shapes_that_cross_blocks_and_threads() {
    let (mut rng, team) = (Rng::with_seed(2), Team::new(3));
    let shapes = [
        [1, 300, 531],
        [2, 130, 401],
        [3, 17, 200],
        [9, 270, 150],
        [35, 260, 211],
        [600, 300, 1],
        [700, 33, 9],
        [4, 600, 150],
    ];
    for shape in shapes {
        for _ in 0..2 {
            check::<f32>(&mut rng, &team, shape);
            check::<f64>(&mut rng, &team, shape);
        }
    }
}

#[test]
fn rounding_does_not_depend_on_the_team() {
    let mut rng = Rng::with_seed(3);
    let data: Vec<f32> = (0..300 * 300).map(|_| rng.f32() - 0.5).collect();
    for (m, transposed) in [(1, false), (1, true), (8, false), (300, true)] {
        let product = |threads| {
            let mut out = vec![0.0; m * 300];
            let b = Matrix::new(&data, 300, 300).transposed_if(transposed);
            matmul(&Team::new(threads), Matrix::new(&data, m, 300), b, Output::new(&mut out));
            out
        };
        assert!(product(1) == product(5));
    }
}

#[test]
fn batches_match_single_products() {
    let (mut rng, team) = (Rng::with_seed(4), Team::new(2));
    let (count, m, k, n) = (40, 9, 21, 18);
    let (a, b) = (
        whole_numbers::<f32>(&mut rng, count * m * k),
        whole_numbers::<f32>(&mut rng, count * k * n),
    );
    for (a_step, b_step) in [(m * k, k * n), (m * k, 0), (0, k * n)] {
        let (mut out, mut expected) = (vec![9.0; count * m * n], vec![9.0; count * m * n]);
        batch_matmul(
            &team,
            Batch { count, a_step, b_step },
            Matrix::new(&a, m, k),
            Matrix::new(&b, k, n),
            &mut out,
        );
        for (i, expected) in expected.chunks_mut(m * n).enumerate() {
            let (a, b) = (Matrix::new(&a[i * a_step..], m, k), Matrix::new(&b[i * b_step..], k, n));
            matmul(&team, a, b, Output::new(expected));
        }
        assert!(out == expected);
    }
}

#[test]
fn integers_wrap_whichever_halves_they_have() {
    let (mut rng, team) = (Rng::with_seed(5), Team::new(2));
    for round in 0..200 {
        let [m, k, n] =
            [20, if round % 20 == 0 { 700 } else { 40 }, 70].map(|most| rng.usize(1..most));
        let [a, b] = [m * k, k * n].map(|len| crate::integers(&mut rng, len));
        let [turns_a, turns_b] = [rng.bool(), rng.bool()];
        let at = |turns: bool, row: usize, column: usize, rows: usize, columns: usize| match turns {
            true => column * rows + row,
            false => row * columns + column,
        };
        let expected = Vec::from_iter((0..m * n).map(|it| {
            let term =
                |i| a[at(turns_a, it / n, i, m, k)].wrapping_mul(b[at(turns_b, i, it % n, k, n)]);
            (0..k).map(term).fold(0, i32::wrapping_add)
        }));
        let matrix = |data, turns: bool, rows, columns| match turns {
            true => Matrix::new(data, columns, rows).transposed(),
            false => Matrix::new(data, rows, columns),
        };
        let (a, b) = (matrix(&a, turns_a, m, k), matrix(&b, turns_b, k, n));
        let mut packed = Default::default();
        i32::pack(&team, b, &mut packed);
        for packed in [None, Some(&packed)] {
            let mut out = vec![7; m * n];
            i32::matmul(&team, a, b, packed, &mut out);
            assert!(out == expected, "{m}x{k}x{n}, transposed {turns_a} {turns_b}");
        }
    }
}

#[test]
#[should_panic(expected = "does not fit")]
fn a_short_slice_is_refused() {
    Matrix::strided(&[0.0f32; 10], 3, 3, 4);
}
