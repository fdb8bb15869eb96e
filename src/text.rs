//! Texts: errors flattened, capped and reduced to what repeats, and ids and digests.

use sha2::Digest;
use std::{
    borrow::Cow,
    error::Error,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

/// The error and its causes on one line. A cause that its parent already quotes is left out.
pub(crate) fn chain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    // Ours has its cause in its text already, in better words.
    let causes =
        std::iter::successors(Some(error), |&error| error.source().filter(|_| !error.is::<crate::error::Error>()));
    for cause in causes.skip(1).take(16) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// At most `limit` bytes of the text. The middle goes, since both ends tend to say the most.
pub(crate) fn cap(text: &str, limit: usize) -> String {
    const GAP: &str = " … ";
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(GAP.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    [head, GAP, tail].concat()
}

pub(crate) fn first_line(text: &str) -> &str {
    text.trim_start().lines().next().unwrap_or_default()
}

/// What errors are grouped by: the first line. A bare HTTP status says little, so the line below it counts too.
fn headline(text: &str) -> Cow<'_, str> {
    let first = first_line(text);
    let is_bare_status = first.starts_with("HTTP ") && !first.contains(':');
    let answer = text.trim_start().lines().nth(1).filter(|_| is_bare_status);
    answer.map_or(first.into(), |answer| format!("{first}: {}", cap(answer, 200)).into())
}

/// The headline, with `#` for each id, number and address, so that like errors compare equal.
pub(crate) fn mask(text: &str) -> String {
    let is_address_or_token = |word: &str, _: &str| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        word.contains('@') || (word.is_ascii() && kinds.iter().all(|is_kind| word.as_bytes().iter().any(is_kind)))
    };
    let varies = |word: &str, before: &str| {
        let is_status = (word.len() == 3 && before.ends_with("HTTP ")) || before == "exit status: ";
        (word.contains(|c: char| c.is_ascii_digit()) && !is_status)
            || (word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
    };
    let text = mask_words(&headline(text), |c| c.is_alphanumeric() || "-_.@+".contains(c), is_address_or_token);
    // Shorter words, or a code such as `s3_failed`, and a sentence in a script with no spaces, would go whole.
    mask_words(&text, |c| c.is_ascii_alphanumeric() || "-.+".contains(c), varies)
}

/// `varies` is given a word, and the result so far.
fn mask_words(text: &str, in_word: impl Fn(char) -> bool, varies: impl Fn(&str, &str) -> bool) -> String {
    let mut masked = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !in_word(c)) {
        let word = piece.trim_end_matches(|c| !in_word(c) || c == '.');
        masked.push_str(if varies(word, &masked) { "#" } else { word });
        masked.push_str(&piece[word.len()..]);
    }
    masked
}

/// The text with each URL cut down to its scheme and host, since the rest can hold a password or a token.
pub(crate) fn shorten_urls(text: &str) -> String {
    let shorten = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let (authority, rest) = rest.split_once(['/', '?', '#']).unwrap_or((rest, ""));
        // A later `@` may end a password that was not escaped, so then nothing is known to be the host.
        let host = authority.rsplit('@').next().filter(|_| !rest.contains('@')).unwrap_or_default();
        let host = host.split(|c: char| !c.is_alphanumeric() && !".:-_[]".contains(c)).next().unwrap_or_default();
        format!("{scheme}://{host}…")
    };
    Vec::from_iter(text.split(' ').map(shorten)).join(" ")
}

/// A hexadecimal digest of the parts, of `length` bytes, up to 32. Stored ids and keys rest on it.
pub(crate) fn digest(parts: &[&[u8]], length: usize) -> String {
    let mut hasher = sha2::Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..length])
}

/// A hash that every process and version agrees on.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    sha2::Sha256::digest(bytes).first_chunk().map_or(0, |&start| u64::from_be_bytes(start))
}

/// A quick hash, for telling values apart within one process.
pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// 96 random bits, in hexadecimal.
pub(crate) fn unique_id() -> String {
    id_from(&mut rand::rng())
}

pub(crate) fn id_from(random: &mut impl rand::RngExt) -> String {
    hex::encode(random.random::<[u8; 12]>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn ids_numbers_and_addresses_are_masked() {
        assert_eq!(
            mask("order 17 (3f2a9c1e-aaaa-4bbb-8ccc-000000000001) for jo@example.com took 1.5s."),
            "order # (#) for # took #."
        );
        assert_eq!(mask("HTTP 410 Gone after 300 ms"), "HTTP 410 Gone after # ms");
        assert_eq!(mask("HTTP 422 Unprocessable\nno order 7\nmore"), "HTTP 422 Unprocessable: no order #");
        assert_eq!(mask("exit status: 3: no order 7\nmore"), "exit status: 3: no order #");
        assert_eq!(mask("no V1StGXR8_Z5jdHi_myT"), "no #");
        assert_eq!(mask("s3_upload_failed for jo_b@é.test 注文17が無い"), "#_upload_failed for # 注文#が無い");
    }

    #[test]
    fn only_the_scheme_and_host_of_a_url_are_kept() {
        for (text, logged) in [
            ("for url (https://a.test/hook/SECRET?k=SECRET) failed", "for url (https://a.test… failed"),
            ("redis://me:SE@CRET@b:1/0", "redis://b:1…"),
            ("redis://me:SECRET/x@b", "redis://…"),
            ("https://a.test/x@SECRET", "https://…"),
            ("jdbc:sqlserver://b;password=SECRET", "jdbc:sqlserver://b…"),
        ] {
            assert_eq!(shorten_urls(text), logged);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_capped_text_fits_and_a_short_one_is_whole(text in ".{0,200}", limit in 8usize..400) {
            let capped = cap(&text, limit);
            prop_assert!(capped.len() <= limit);
            prop_assert_eq!(capped == text, text.len() <= limit);
        }
    }
}
