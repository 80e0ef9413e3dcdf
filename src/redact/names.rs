//! Which headers are treated as credentials.

/// Whether a header may hold a secret. It errs towards yes, because vendors invent their own names.
pub fn is_credential(name: &str) -> bool {
    const WORDS: [&str; 10] = [
        "authoriz",
        "cookie",
        "token",
        "secret",
        "passw",
        "credential",
        "signature",
        "session",
        "jwt",
        "assertion",
    ];
    let name = name.to_ascii_lowercase();
    WORDS.iter().any(|word| name.contains(word))
        || (name.contains("auth") && !name.contains("author"))
        || (name.ends_with("key") && !name.ends_with("idempotency-key"))
}
