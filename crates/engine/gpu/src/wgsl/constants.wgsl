// What differs between the widths of floats.

// Set from a param as a shader starts, so the compiler cannot tell that it is zero.
var<private> hidden_zero: u32;

const MANTISSA_f32: u32 = 23;
const MANTISSA_f64: u32 = 52;
const EXPONENT_f32: u32 = 8;
const EXPONENT_f64: u32 = 11;

// Bit patterns, spelt out because naga does no 64-bit arithmetic on constants.
const SIGN_f32 = 0x80000000u;
const SIGN_f64 = 0x8000000000000000lu;
const INFINITY_f32 = 0x7f800000u;
const INFINITY_f64 = 0x7ff0000000000000lu;
const NAN_f32 = 0x7fc00000u;
const NAN_f64 = 0x7ff8000000000000lu;
const FRACTION_f32 = 0x007fffffu;
const FRACTION_f64 = 0x000ffffffffffffflu;
const UNIT_f32 = 0x00800000u;
const UNIT_f64 = 0x0010000000000000lu;

// ln 2, in a part whose product with any exponent is exact, and the rest.
const LN2_HIGH_f32: f32 = 0.693145751953125;
const LN2_LOW_f32: f32 = 1.428606765330187e-6;
const LN2_HIGH_f64: f64 = 0.6931471805592082;
const LN2_LOW_f64: f64 = 7.371002565167799e-13;

// π/2, in three parts whose products with the right angles in a small angle are exact, and the rest.
const QUARTER_f32 = vec4<f32>(
    1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12);
const QUARTER_f64 = vec4<f64>(
    1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32);
const SMALL_ANGLE_f32: f32 = 4096.0;
const SMALL_ANGLE_f64: f64 = 1048576.0;

// From here on, `exp` of either sign is zero or infinite, and `erfc` is zero.
const EXP_LIMIT_f32: f32 = 110.0;
const EXP_LIMIT_f64: f64 = 800.0;
const ERFC_LIMIT_f32: f32 = 10.5;
const ERFC_LIMIT_f64: f64 = 28.0;
