//! The native format. Mutations are made inside one chunk, which is then packed and checksummed again.

#![no_main]

use std::io::{Read, Write};

use flate2::{Compression, Crc, read::DeflateDecoder, write::DeflateEncoder};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

const HEADER: &[u8] = b"NPERF\0\r\n\x01\0\0\0";

type Chunk = ([u8; 4], Vec<u8>);

fn split(mut bytes: &[u8]) -> Vec<Chunk> {
    let next = || {
        let (kind, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest.get(4..)?;
        Some((*kind, payload.to_vec()))
    };
    std::iter::from_fn(next).collect()
}

fn join(chunks: &[Chunk]) -> Vec<u8> {
    let (mut file, mut checksum) = (HEADER.to_vec(), Crc::new());
    checksum.update(HEADER);
    for (kind, payload) in chunks {
        let chunk = [kind, &(payload.len() as u32).to_le_bytes(), &payload[..]].concat();
        checksum.update(&chunk);
        file.extend(chunk.into_iter().chain(checksum.sum().to_le_bytes()));
    }
    file
}

fn mutate((kind, payload): &mut Chunk) {
    let is_packed = ![b"INFO", b"PROG", b"DONE"].contains(&&*kind);
    if is_packed {
        let packed = std::mem::take(payload);
        let _ = DeflateDecoder::new(&packed[..]).read_to_end(payload);
    }
    let length = payload.len();
    payload.resize(length + 32, 0);
    let length = fuzzer_mutate(payload, length, length + 32);
    payload.truncate(length);
    if is_packed {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::none());
        encoder.write_all(payload).unwrap();
        *payload = encoder.finish().unwrap();
    }
}

fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut chunks = split(bytes[..size].strip_prefix(HEADER).unwrap_or_default());
    let (at, other) = ((seed >> 4) as usize % chunks.len().max(1), (seed >> 18) as usize % chunks.len().max(1));
    match seed % 16 {
        _ if chunks.is_empty() => chunks.push((*b"INFO", Vec::new())),
        0 => return fuzzer_mutate(bytes, size, most),
        1 => _ = chunks.remove(at),
        2 => chunks.insert(other, chunks[at].clone()),
        3 => chunks[at].0 = *[b"WARN", b"NAME", b"SPAN", b"more", b"mrks"][other % 5],
        _ => mutate(&mut chunks[at]),
    }
    let file = join(&chunks);
    let size = file.len().min(most);
    bytes[..size].copy_from_slice(&file[..size]);
    size
});

fuzz_target!(|bytes: &[u8]| nperf_fuzz::use_profile(bytes));
