use super::Request;
use super::program::Program;
use anabranch_tensor::Result;
pub(super) fn is_creator(_: &str) -> bool {
    false
}
pub(super) fn is_writer(_: &str) -> bool {
    false
}
pub(super) fn convert(_: &mut Program, _: &Request) -> Result<()> {
    Ok(())
}
