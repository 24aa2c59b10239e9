//! Runs every target on its seeds, and on each input that has ever broken it.

use std::fs;

use hushcast_fuzz::{Reached, Target};

fn replay(name: &str) {
    let (target, mut reached) = (Target::named(name).expect("a target"), Reached::default());
    for (number, seed) in (target.seeds)().iter().enumerate() {
        println!("seed {number}");
        (target.run)(seed, &mut reached);
    }
    let missed: Vec<_> = target.goals.iter().filter(|goal| !reached.contains(**goal)).collect();
    assert!(missed.is_empty(), "the seeds no longer reach {missed:?}, only {reached:?}");

    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/findings")).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(name) {
            println!("{}", file.path().display());
            (target.run)(&fs::read(file.path()).expect("a file"), &mut reached);
        }
    }
}

macro_rules! replay {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            replay(stringify!($name));
        }
    )*};
}

replay!(envelope, invite, member, tree, waku, webhook);
