//! Finds the secrets inside settings that are not secret as a whole, such as a URL's password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// A variable or a query parameter whose name has one of these holds a secret, however it is
/// written.
const SECRET_WORDS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL"];
/// A header or a query parameter whose name has one of these holds a secret too.
const SIGN_IN_WORDS: [&str; 8] =
    ["AUTH", "BEARER", "COOKIE", "SIG", "CODE", "JWT", "PWD", "SESSION"];
/// The longest word and the longest number in an option's value.
const MAX_WORD_LETTERS: usize = 20;
const MAX_NUMBER_DIGITS: usize = 4;
/// The fewest small letters after a capital in such a word.
const MIN_PART_LETTERS: usize = 2;
/// A shorter value is no secret, and an unrelated variable may well hold the same.
const MIN_SECRET_BYTES: usize = 6;

/// Each header's value, with and without a scheme such as `Bearer`.
pub fn of_headers(headers: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    headers.values().flat_map(|value| with_and_without_scheme(value))
}

/// The values of those of a program's variables whose names say that they are secret.
pub fn of_variables(variables: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    let secret = variables.iter().filter(|(name, _)| names_secret(name));
    secret.flat_map(|(_, value)| with_and_without_scheme(value))
}

/// A URL's password and secret parameters, as written and decoded.
///
/// No URL parser is used, since PostgreSQL's URLs may name several hosts.
pub fn of_url(url: &str) -> impl Iterator<Item = String> {
    let url = url.trim();
    // A `?` may begin the query, or be part of a PostgreSQL password. Both readings are taken.
    let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let address = url.split('?').next().and_then(|it| it.split_once("://")).map(|(_, rest)| rest);
    let credentials = [address, authority].into_iter().filter_map(|it| it?.rsplit_once('@'));
    let passwords = credentials.filter_map(|(credentials, _)| credentials.split_once(':'));
    let queries = url.match_indices('?').map(|(at, _)| &url[at + 1..]);
    let parameters =
        queries.flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    let parameters = parameters.filter(|(name, _)| names_secret(name));
    passwords.chain(parameters).flat_map(|(_, value)| {
        [value.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()]
    })
}

/// Whether a header or a query parameter is plainly an option, such as `features=database,docs` or
/// `X-Region: eu-west-1`: its name suggests no secret, and its value is words and short numbers.
pub fn is_option(name: &str, value: &str) -> bool {
    let is_word = |piece: &str| {
        // The parts of a name such as `searchDocs` are longer than those of a random key.
        let is_word_in_case = piece.bytes().all(|letter| letter.is_ascii_uppercase())
            || piece.split(char::is_uppercase).skip(1).all(|part| part.len() >= MIN_PART_LETTERS);
        piece.len() <= MAX_WORD_LETTERS && piece.chars().all(char::is_alphabetic) && is_word_in_case
    };
    let is_number =
        |piece: &str| piece.len() <= MAX_NUMBER_DIGITS && piece.chars().all(char::is_numeric);
    let signs_in = SIGN_IN_WORDS.iter().any(|word| name.to_uppercase().contains(word));
    let mut pieces = value.split([',', '-', '_', '.']);
    !names_secret(name) && !signs_in && pieces.all(|piece| is_word(piece) || is_number(piece))
}

fn names_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word))
}

fn with_and_without_scheme(value: &str) -> impl Iterator<Item = String> {
    let is_scheme =
        |word: &str| ["bearer", "basic", "token"].contains(&&*word.to_ascii_lowercase());
    let credentials = value.split_once(' ').filter(|(word, _)| is_scheme(word));
    let forms = [value].into_iter().chain(credentials.map(|(_, rest)| rest.trim()));
    forms.filter(|form| form.len() >= MIN_SECRET_BYTES).map(str::to_owned)
}
