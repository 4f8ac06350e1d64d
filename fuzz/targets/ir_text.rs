//! Any text is refused, or is a valid program whose own text parses.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(program) = anabranch_ir::parse(text) {
        anabranch_ir::parse(&program.to_string()).expect("a printed program parses");
    }
});
