//! The Rust in the manual, as doctests. A published crate could not include these pages.

#[doc = include_str!("../../../README.md")]
struct Readme;

#[doc = include_str!("../../../docs/library.md")]
struct Library;

#[doc = include_str!("../../hushcast-waku/README.md")]
struct WakuReadme;
