fn main() {
    // Programs that link against the library then look for it under TensorFlow's name.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtensorflow.so.2");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
