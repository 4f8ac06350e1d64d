//! The polynomials and tables of the math library, as WGSL functions.

use anabranch_tensor::DType;

use crate::device::wgsl_type;

/// Chebyshev fits of `erf(x) / x - 1` in `x²`, for `x` up to 1.
const ERF: [&[f64]; 2] = [
    &[0.12837917, -0.37612626, 0.11283594, -0.026854211, 5.1890872e-3, -8.0168643e-4, 7.875875e-5],
    &[
        0.1283791670955126,
        -0.3761263890318375,
        0.11283791670954879,
        -0.026866170645076792,
        0.0052239776248180145,
        -0.000854832698083379,
        0.0001205533111164271,
        -1.4925595266831182e-05,
        1.6461000484121368e-06,
        -1.6350312701054695e-07,
        1.4659775274047436e-08,
        -1.1372848856791674e-09,
        5.957176147748911e-11,
    ],
];

/// Chebyshev fits of `erfc(x) exp(x²) (x + 1/2)` in `(x - 3) / (x + 3)`, for `x` from 1/2.
const ERFC: [&[f64]; 2] = [
    &[
        0.626504,
        -0.06781053,
        -0.023781085,
        0.06482138,
        -0.059638035,
        0.034167875,
        -0.0118754245,
        0.0012020761,
        0.0009072297,
        -0.00027645298,
    ],
    &[
        0.6265040291348648,
        -0.0678105530622906,
        -0.02378114717672535,
        0.06482257935138101,
        -0.059636831707655893,
        0.03415401367197217,
        -0.01188525745926819,
        0.0012646959081675584,
        0.0009443451782001028,
        -0.00038991613574593974,
        -5.257988004472589e-05,
        6.254966379318036e-05,
        2.4745857238016663e-06,
        -1.0050188056553044e-05,
        -3.6502754412849936e-07,
        1.735808338296787e-06,
        1.76346629206499e-07,
        -3.0731731707127087e-07,
        -6.716156204725646e-08,
        4.938719037470336e-08,
        1.71164953989113e-08,
        -5.3298144036966015e-09,
        -2.162685359553639e-09,
    ],
];

/// The bits of 2/π after the point.
const TWO_OVER_PI: &str = "\
    a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e0\
    06492eea09d1921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f4\
    9c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf27cb09b74f463f669e5fea2d\
    7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7b6bab";

/// The functions for one dtype of floats.
pub(super) fn functions(dtype: DType) -> String {
    let (ty, wide) = (wgsl_type(dtype), usize::from(dtype == DType::F64));
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let alternating = |k: i32| if k % 2 == 0 { -1.0 } else { 1.0 };
    // Taylor series, without the leading terms that their callers add more carefully.
    let taylor = |terms: [i32; 2], term: &dyn Fn(i32) -> f64| (0..terms[wide]).map(term).collect();
    let series: [(&str, Vec<f64>); 7] = [
        ("exp", taylor([6, 12], &|k| 1.0 / factorial(k + 2))),
        ("log", taylor([4, 11], &|k| 2.0 / f64::from(2 * k + 5))),
        ("sin", taylor([4, 8], &|k| alternating(k) / factorial(2 * k + 3))),
        ("cos", taylor([5, 8], &|k| alternating(k) / factorial(2 * k + 2))),
        ("atan", taylor([10, 24], &|k| alternating(k) / f64::from(2 * k + 3))),
        ("erf", ERF[wide].to_vec()),
        ("erfc", ERFC[wide].to_vec()),
    ];
    let polynomial = |(name, coefficients): (&str, Vec<f64>)| {
        let terms = coefficients.iter().rev().map(|it| format!("{it:e}"));
        let sum = terms.reduce(|rest, it| format!("{it} + z * ({rest})")).unwrap_or_default();
        format!("fn {name}_series_{ty}(z: {ty}) -> {ty} {{ return {sum}; }}\n")
    };

    // A switch, because an array that is indexed would be copied into each thread's memory.
    let (word, digits, words) = [("u32", 8, 8), ("u64", 16, 19)][wide];
    let case = |i: usize| {
        let bits = &TWO_OVER_PI[i * digits..][..digits];
        format!("    case {}u {{ return 0x{bits}{}; }}\n", i + 1, ["u", "lu"][wide])
    };
    let cases: String = (0..words).map(case).collect();
    let table = format!(
        "fn two_over_pi_{word}(i: u32) -> {word} {{ switch i {{
{cases}    default {{ return {word}(0); }}
    }} }}\n"
    );
    series.map(polynomial).concat() + &table
}
