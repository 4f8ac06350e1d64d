//! Reads files that NumPy wrote (see `scripts/make_fixtures.py`).

use std::collections::BTreeMap;
use std::path::Path;

use anabranch_files::npy;
use anabranch_tensor::{Bytes, Code, DType, Tensor};

#[test]
fn every_layout_gives_the_same_tensor() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures/arrays.npz");
    let arrays: BTreeMap<_, _> = npy::read_archive(&path).unwrap().into_iter().collect();
    let numbers = Tensor::new(&[2, 3, 4], (0..24u8).map(f32::from).collect()).unwrap();
    for name in ["plain", "fortran", "big_endian"] {
        assert_eq!(arrays[name], numbers, "{name}");
    }
    for name in ["bytes", "text"] {
        assert_eq!(arrays[name], Tensor::vector(vec![Bytes::from("river"), "é".into()]), "{name}");
    }
}

#[test]
fn every_dtype_reads_back_and_a_cut_file_does_not() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::BF16) {
        for dims in [&[][..], &[0], &[2, 1]] {
            let tensor = Tensor::zeros(dtype, dims).unwrap();
            assert_eq!(npy::decode(&npy::encode(&tensor).unwrap()), Ok(tensor));
        }
    }
    let bytes = npy::encode(&Tensor::vector(vec![1.0, 2.0])).unwrap();
    assert_eq!(npy::decode(&bytes[..bytes.len() - 1]).unwrap_err().code(), Code::DataLoss);
}
