//! The vector opcodes in use, which VEX and EVEX encode alike.

/// An opcode with the prefix fields that select it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Opcode {
    /// 0 for none, then 66, F3 and F2.
    pub prefix: u8,
    /// 1 for 0F, 2 for 0F38 and 3 for 0F3A.
    pub map: u8,
    pub byte: u8,
    pub w: bool,
}

impl Opcode {
    /// The form for 64-bit lanes if `wide`. Float opcodes gain the 66 prefix, and all set W.
    pub const fn sized(self, wide: bool) -> Self {
        let prefix = if wide && self.prefix == 0 { 1 } else { self.prefix };
        Self { prefix, w: wide, ..self }
    }

    /// The same with another W bit.
    pub const fn with_w(self, w: bool) -> Self {
        Self { w, ..self }
    }
}

macro_rules! opcodes {
    ($($name:ident $prefix:literal $map:literal $byte:literal $w:literal;)*) => {$(
        pub(super) const $name: Opcode =
            Opcode { prefix: $prefix, map: $map, byte: $byte, w: $w == 1 };
    )*};
}

opcodes! {
    // Floats.
    VADDPS 0 1 0x58 0; VSUBPS 0 1 0x5C 0; VMULPS 0 1 0x59 0; VDIVPS 0 1 0x5E 0;
    VMINPS 0 1 0x5D 0; VMAXPS 0 1 0x5F 0; VSQRTPS 0 1 0x51 0; VCMPPS 0 1 0xC2 0;
    VANDPS 0 1 0x54 0; VANDNPS 0 1 0x55 0; VORPS 0 1 0x56 0; VXORPS 0 1 0x57 0;
    VROUNDPS 1 3 0x08 0; VROUNDPD 1 3 0x09 1; VFMADD132PS 1 2 0x98 0;
    // Integers.
    VPADDD 1 1 0xFE 0; VPADDQ 1 1 0xD4 1; VPSUBD 1 1 0xFA 0; VPSUBQ 1 1 0xFB 1;
    VPMULLD 1 2 0x40 0; VPMULUDQ 1 1 0xF4 1; VPMINSD 1 2 0x39 0; VPMAXSD 1 2 0x3D 0;
    VPAND 1 1 0xDB 0; VPANDN 1 1 0xDF 0; VPOR 1 1 0xEB 0; VPXOR 1 1 0xEF 0;
    VPSLLVD 1 2 0x47 0; VPSRLVD 1 2 0x45 0; VPSRAVD 1 2 0x46 0;
    VPCMPEQD 1 1 0x76 0; VPCMPEQQ 1 2 0x29 1; VPCMPGTD 1 1 0x66 0; VPCMPGTQ 1 2 0x37 1;
    VPCMPD 1 3 0x1F 0;
    // Conversions.
    VCVTDQ2PS 0 1 0x5B 0; VCVTTPS2DQ 2 1 0x5B 0; VCVTPS2PD 0 1 0x5A 0; VCVTPD2PS 1 1 0x5A 1;
    VCVTDQ2PD 2 1 0xE6 0; VCVTTPD2DQ 1 1 0xE6 1; VPMOVSXDQ 1 2 0x25 0; VPMOVZXBD 1 2 0x31 0;
    VCVTQQ2PD 2 1 0xE6 1; VCVTQQ2PS 0 1 0x5B 1; VCVTTPD2QQ 1 1 0x7A 1; VPMOVDB 2 2 0x31 0;
    VCVTSI2SS 2 1 0x2A 1; VCVTSI2SD 3 1 0x2A 1; VCVTTSD2SI 3 1 0x2C 1;
    VPMOVZXWD 1 2 0x33 0; VPMOVDW 2 2 0x33 0; VCVTPH2PS 1 2 0x13 0; VCVTPS2PH 1 3 0x1D 0;
    // Moving lanes.
    VUNPCKLPS 0 1 0x14 0; VUNPCKHPS 0 1 0x15 0;
    VBLENDVPS 1 3 0x4A 0; VBLENDMPS 1 2 0x65 0; VSHUFPS 0 1 0xC6 0; VPSHUFD 1 1 0x70 0;
    VPSHUFB 1 2 0x00 0; VPERMD 1 2 0x36 0; VPERMQ 1 3 0x00 1; VSHUFF64X2 1 3 0x23 1;
    VINSERTF128 1 3 0x18 0; VINSERTF64X4 1 3 0x1A 1; VCOMPRESSPS 1 2 0x8A 0;
    VBROADCASTSS 1 2 0x18 0; VBROADCASTSD 1 2 0x19 0; VMOVQ_FROM_GENERAL 1 1 0x6E 1;
    // Memory.
    VMOVAPS 0 1 0x28 0; VMOVUPS 0 1 0x10 0; VMOVUPS_STORE 0 1 0x11 0;
    VMOVSS_STORE 2 1 0x11 0; VMOVSD_STORE 3 1 0x11 1; VPEXTRB 1 3 0x14 0; VPEXTRW 1 3 0x15 0;
    VMASKMOVPS 1 2 0x2C 0; VMASKMOVPS_STORE 1 2 0x2E 0; VGATHERDPS 1 2 0x92 0;
    // Masks. With the 66 prefix, those on mask registers work on 8 bits instead of 16.
    VTESTPS 1 2 0x0E 0; VMOVMSKPS 0 1 0x50 0;
    KAND 0 1 0x41 0; KANDN 0 1 0x42 0; KOR 0 1 0x45 0; KXOR 0 1 0x47 0; KORTEST 0 1 0x98 0;
    KMOV 0 1 0x90 0; KMOV_STORE 0 1 0x91 0; KMOV_TO_GENERAL 0 1 0x93 0;
    KUNPCKBW 1 1 0x4B 0; KSHIFTRW 1 3 0x30 1;
}
