//! Colour spaces and adjustments of images whose last axis is the channels.

use anabranch_tensor::Result;

use super::reduction::mean;
use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("RGBToHSV", |s| recolor(s, to_hsv)),
    single("HSVToRGB", |s| recolor(s, to_rgb)),
    single("AdjustHue", |s| {
        recolor(s, |rgb| {
            // Not by way of the saturation, which is lost if no channel is positive.
            let ([hue, _, high], low) = (to_hsv(rgb), rgb[0].min(rgb[1]).min(rgb[2]));
            shares((hue + s.input(1)).floor_mod(1)).map(|share| low + (high - low) * share)
        })
    }),
    single("AdjustSaturation", |s| {
        recolor(s, |rgb| {
            let [hue, saturation, value] = to_hsv(rgb);
            to_rgb([hue, (saturation * s.input(1)).clamp(0, 1), value])
        })
    }),
    single("AdjustContrastv2", |s| {
        let x = s.input(0).widened();
        let axes = [x.axis(-3)?, x.axis(-2)?];
        let average = mean(x, &axes).expand(&axes);
        Ok(((x - average) * s.input(1) + average).cast(s.input(0).dtype()))
    }),
];

fn recolor<'a>(
    s: NodeSite<'a>,
    change: impl Fn([Term<'a>; 3]) -> [Term<'a>; 3],
) -> Result<Term<'a>> {
    let (x, last) = (s.input(0), s.input(0).axis(-1)?);
    x.dim(last).eq(3).require("an image needs 3 channels", &[x.shape()])?;
    Ok(s.concat(&change(x.widened().parts(last)), last).cast(x.dtype()))
}

fn to_hsv([r, g, b]: [Term; 3]) -> [Term; 3] {
    let value = r.max(g).max(b);
    let range = value - r.min(g).min(b);
    let sixths =
        r.eq(value).select(g - b, g.eq(value).select(b - r + 2 * range, r - g + 4 * range));
    let [hue, saturation] = [(sixths, 6 * range), (range, value)]
        .map(|(part, whole)| (part / whole.le(0).select(1, whole)).only_where(whole.gt(0)));
    [hue.lt(0).select(hue + 1, hue), saturation, value]
}

/// How far each channel of a hue lies from the lowest towards the highest.
fn shares(hue: Term) -> [Term; 3] {
    let distance = |centre: i64| (hue * 6 - centre).abs();
    [distance(3) - 1, 2 - distance(2), 2 - distance(4)].map(|share| share.clamp(0, 1))
}

fn to_rgb([hue, saturation, value]: [Term; 3]) -> [Term; 3] {
    shares(hue).map(|share| (1 - saturation + saturation * share) * value)
}
