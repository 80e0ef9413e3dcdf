//! Tells a word that a person chose from an id, a key or an address.

/// Whether `word` is in a list that is separated by spaces, in any case.
pub fn among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace()
        .any(|known| known.eq_ignore_ascii_case(word))
}

/// Whether it would be different the next time: an id, a number, a path or an address.
pub fn is_value(word: &str) -> bool {
    if word.ends_with("Exception") || word.ends_with("Error") {
        return word.contains('/');
    }
    word.contains(|c: char| c.is_ascii_digit())
        || word.contains("://")
        || word.starts_with("arn:")
        || word.starts_with('/') && word.len() > 1
        || word.matches('/').count() > 1
        || word.contains('@') && word.contains('.')
        || is_host(word)
        || word.split(['-', '_', '.', '/', ':']).any(is_random)
}

fn is_host(word: &str) -> bool {
    const DOMAINS: &str = "com net org io dev app cloud ai co eu uk de fr cn jp \
                           local localdomain lan corp internal svc test example invalid";
    word == "localhost"
        || word
            .rsplit_once('.')
            .is_some_and(|(_, domain)| among(DOMAINS, domain))
}

/// Whether the letters look generated: hexadecimal, of jumbled case, or impossible to pronounce.
pub fn is_random(letters: &str) -> bool {
    let bytes = letters.as_bytes();
    if !(6..=64).contains(&bytes.len()) {
        return bytes.len() > 64;
    }
    let is_hex = bytes.len() >= 8 && bytes.iter().all(u8::is_ascii_hexdigit);
    let repeats = bytes.chunk_by(u8::eq).any(|run| run.len() >= 4);
    let humps = bytes
        .windows(2)
        .filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
        .count();
    let is_jumbled = humps >= 2 && humps * 9 >= bytes.len() * 2;
    // Abbreviations run together in a CamelCase name, as in `DBSSLCertificate`.
    let is_unspeakable = bytes
        .split(|byte| b"aeiouy".contains(byte) || !byte.is_ascii_lowercase())
        .any(|consonants| consonants.len() >= 6);
    is_hex || repeats || is_jumbled || is_unspeakable
}
