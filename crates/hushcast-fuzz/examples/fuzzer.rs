//! libFuzzer around the target that `FUZZ_TARGET` names. The script `run` builds and starts it.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use hushcast_fuzz::{Reached, Target};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> =
    LazyLock::new(|| Target::named(&env::var("FUZZ_TARGET").unwrap_or_default()).expect("FUZZ_TARGET names a target"));

fn sow() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}

fuzz_target!(init: sow(), |input: &[u8]| (TARGET.run)(input, &mut Reached::default()));

// Nearly every number here is a varint, which changes to single bytes seldom make large and leave valid.
fuzz_mutator!(|input: &mut [u8], size: usize, most: usize, seed: u32| {
    const BITS: [u32; 12] = [8, 12, 16, 20, 31, 32, 53, 56, 60, 62, 63, 64];
    let [kind, bits, high, low] = seed.to_be_bytes();
    if kind >= 48 || size == 0 || size + 9 > most {
        return fuzzer_mutate(input, size, most);
    }
    let edge =
        (u64::MAX >> (64 - BITS[usize::from(bits) % BITS.len()])).wrapping_add(1).wrapping_sub((kind % 3).into());
    let (at, varint) = (usize::from(u16::from_be_bytes([high, low])) % size, hushcast_fuzz::encode(edge));
    input.copy_within(at + 1..size, at + varint.len());
    input[at..][..varint.len()].copy_from_slice(&varint);
    size + varint.len() - 1
});
