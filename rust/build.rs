//! Finds the installed package with pkg-config, and links it.

use std::{env, path::Path, process::Command};

fn pkg_config(arguments: &[&str]) -> Result<String, String> {
    let program = env::var("PKG_CONFIG").unwrap_or("pkg-config".into());
    let output = Command::new(&program)
        .args(arguments)
        .output()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!(
            "{}\nUnpack nibkern.tar.gz, and add its lib/pkgconfig folder to PKG_CONFIG_PATH.",
            String::from_utf8_lossy(&output.stderr).trim()
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn has_feature(name: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{}", name.to_uppercase())).is_some()
}

fn link() -> Result<(), String> {
    let version = env!("CARGO_PKG_VERSION");
    let major: u32 = env!("CARGO_PKG_VERSION_MAJOR").parse().expect("a number");
    pkg_config(&["--print-errors", &format!("nibkern >= {version} nibkern < {}", major + 1)])?;

    let folder = pkg_config(&["--variable=libdir", "nibkern"])?.replace("\\ ", " ");
    println!("cargo::rerun-if-changed={folder}/pkgconfig/nibkern.pc");
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::metadata=libdir={folder}");

    // A static link needs each library before those that it calls.
    let optional = ["comm", "io"].into_iter().filter(|name| has_feature(name));
    let mut libraries: Vec<_> = optional.map(|name| format!("nibkern_{name}")).collect();
    libraries.push("nibkern".into());
    let mut query = vec!["--static", "--libs-only-l"];
    query.extend(libraries.iter().map(String::as_str));
    let flags = pkg_config(&query)?;

    if has_feature("shared") {
        libraries.iter().for_each(|name| println!("cargo::rustc-link-lib=dylib={name}"));
        // Cargo gives this to the crate's own tests only.
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
        return Ok(());
    }
    for name in &libraries {
        let archive = Path::new(&folder).join(format!("lib{name}.a"));
        println!("cargo::rerun-if-changed={}", archive.display());
        println!("cargo::rustc-link-lib=static:-bundle={name}");
    }
    let names = flags.split_whitespace().filter_map(|flag| flag.strip_prefix("-l"));
    for name in names.filter(|name| !name.starts_with("nibkern")) {
        match name.strip_prefix(':') {
            Some(file) => println!("cargo::rustc-link-lib=dylib:+verbatim={file}"),
            None => println!("cargo::rustc-link-lib=dylib={name}"),
        }
    }
    Ok(())
}

fn main() {
    for variable in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if let Err(message) = link() {
        eprintln!("{message}");
        std::process::exit(1);
    }
}
