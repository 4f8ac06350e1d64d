use super::Request;
use crate::{Function, Library};
use anabranch_tensor::Result;
pub(super) fn convert(_: &Function, _: &Library, _: &Request) -> Result<Option<Function>> {
    Ok(None)
}
