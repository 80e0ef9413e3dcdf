//! What an error says, and a phrase and a regex that know it again.
//!
//! Take `{"code":"Busy","message":"Shard 7 is moving"}`. Its fields are ranked by their names, and `message` wins. That is
//! split into tokens, of which `7` is a value, which would be another next time. Two telling words are left, and it
//! takes three to tell one error from another, so the code is added. The phrase is `shard * is moving`, and the regex
//! `"code":"Busy".*Shard \S+ is moving"`.

use super::render::{self, Renderer};
use super::tokens::{self, Kind, Token};
use crate::redact::scan::fields::{self, Field, Format};
use crate::redact::scan::text::{self, Char, TAG};

/// How much of a body is looked at.
pub const MAX_BODY: usize = 16 << 10;
const MAX_FIELD: usize = 2_000;
const MAX_MESSAGE: usize = 500;
/// Of a long message the regex keeps the start, and the end, where a chain of causes has its root.
const HEAD_BYTES: usize = 160;
const TAIL_BYTES: usize = 80;
/// A message with fewer specific words could be any error's, so the regex takes in more of the body.
const ENOUGH_WORDS: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    /// The upstream's own words, on one line. It may hold any character.
    pub message: String,
    /// Matches the body as it is on the wire, and the same error with other ids, numbers, times and addresses.
    pub regex: String,
    /// The message as a rule's `message` takes it, with a `*` for each of those. It is empty if there are only codes.
    pub phrase: String,
    /// The codes that it takes to tell this error from others with the same message.
    pub codes: Vec<String>,
}

impl Description {
    /// `body` is decompressed and has its credentials blanked. It is the whole body if `complete`.
    pub fn of(body: &[u8], complete: bool) -> Self {
        Self::in_answer_to("", body, complete)
    }

    /// Knowing the request's path, it also generalises a name that looks like any other word.
    pub fn in_answer_to(path: &str, body: &[u8], complete: bool) -> Self {
        let complete = complete && body.len() <= MAX_BODY;
        let mut body = &body[..body.len().min(MAX_BODY)];
        if let Err(error) = str::from_utf8(body)
            && error.error_len().is_none()
            && !complete
            && !body[..error.valid_up_to()].trim_ascii().is_empty()
        {
            // The cut fell within a character.
            body = &body[..error.valid_up_to()];
        }
        let reader = Reader {
            path,
            body,
            complete,
        };
        let fields = fields::split(body);
        let mut parts = match fields.first().map(|field| field.format) {
            Some(Format::Json | Format::Xml) => reader.structured(&fields),
            Some(Format::Html) => reader.page(&fields),
            Some(Format::Text | Format::Binary) | None => Vec::new(),
        };
        if parts.is_empty() {
            parts.extend(reader.wordiest(&fields).or_else(|| reader.whole()));
        }
        if parts.is_empty() {
            return reader.wordless();
        }
        let codes = parts.iter().filter(|part| part.role == Role::Code);
        Self {
            message: message(&parts),
            phrase: render::phrase(parts.iter().flat_map(Part::excerpts)),
            codes: codes.map(|code| code.text.clone()).collect(),
            regex: reader.regex(parts),
        }
    }

    /// Whether the regex can tell this error from others of its status.
    pub fn has_words(&self) -> bool {
        !self.message.is_empty()
    }
}

/// A field that goes into the regex.
struct Part {
    field: Field,
    role: Role,
    text: String,
    tokens: Vec<Token>,
    /// Whether the tokens reach the field's true end.
    is_whole: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Message,
    /// Matched exactly, with its name.
    Code,
}

impl Part {
    fn specific_words(&self) -> usize {
        tokens::specific_words(&self.tokens)
    }

    fn has_words(&self) -> bool {
        self.tokens.iter().any(|token| token.kind == Kind::Word)
    }

    /// What a phrase keeps of it. A code has no part in one.
    fn excerpts(&self) -> Vec<&[Token]> {
        match (self.role, ends(&self.tokens, HEAD_BYTES)) {
            (Role::Code, _) => Vec::new(),
            (Role::Message, (head, tail)) if self.is_whole => vec![head, tail],
            (Role::Message, (head, _)) => vec![head],
        }
    }

    /// Where its piece of the regex may begin to match.
    fn start(&self) -> usize {
        match self.role {
            Role::Message => self.field.value.start,
            Role::Code => self.field.label,
        }
    }

    fn is_among(&self, parts: &[Self]) -> bool {
        parts.iter().any(|part| part.text.contains(&self.text))
    }
}

/// How likely a field of this name is to hold the message: the lower, the likelier.
fn message_rank(name: &str) -> Option<u8> {
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    if ends(&["message", "messages", "msg", "faultstring"]) {
        Some(0)
    } else if ends(&["detail", "details", "description", "summary"]) {
        Some(1)
    } else if ends(&["reason", "error", "errors", "cause", "title", "exception"])
        || matches!(name, "err" | "text" | "info")
    {
        Some(2)
    } else {
        None
    }
}

fn is_code_name(name: &str) -> bool {
    let endings = [
        "code", "type", "status", "state", "reason", "error", "errno",
    ];
    endings.iter().any(|ending| name.ends_with(ending))
}

/// A field in which the server says whether trying again can help.
fn is_verdict_name(name: &str) -> bool {
    let endings = [
        "retryable",
        "retriable",
        "transient",
        "temporary",
        "permanent",
        "durability",
    ];
    endings.iter().any(|ending| name.ends_with(ending))
}

struct Reader<'a> {
    path: &'a str,
    body: &'a [u8],
    complete: bool,
}

impl Reader<'_> {
    fn part(&self, field: &Field, role: Role) -> Part {
        let all = field.chars(self.body);
        let chars = without_stack_trace(&all);
        let chars = &chars[..chars.len().min(MAX_FIELD)];
        let mut tokens = tokens::tokenize(chars, self.path);
        let is_cut = chars.len() == MAX_FIELD
            || !self.complete && self.body[field.value.end..].trim_ascii().len() <= 1;
        if is_cut && tokens.len() > 1 {
            tokens.pop();
        }
        let text = text::string(chars).replace(TAG, "");
        Part {
            field: field.clone(),
            role,
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
            tokens,
            is_whole: !is_cut
                && chars
                    .last()
                    .is_some_and(|last| last.wire.end == field.value.end),
        }
    }

    /// The message of a JSON or XML error, with its cause and codes where they are needed.
    fn structured(&self, fields: &[Field]) -> Vec<Part> {
        let mut ranked: Vec<(u8, &Field)> = fields
            .iter()
            .filter_map(|field| Some((message_rank(&field.name)?, field)))
            .collect();
        ranked.sort_by_key(|(rank, field)| (*rank, field.depth));
        let mut messages = ranked
            .into_iter()
            .map(|(_, field)| self.part(field, Role::Message))
            .filter(|part| part.has_words() && !matches!(&*part.text, "true" | "false"));

        let mut parts: Vec<Part> = messages.next().into_iter().collect();
        if let Some(first) = parts.first() {
            let is_vague = first.specific_words() < ENOUGH_WORDS;
            let cause = messages.find(|part| {
                (is_vague || part.field.depth > first.field.depth)
                    && part.text.contains(' ')
                    && part.specific_words() > 0
                    && !part.is_among(&parts)
            });
            parts.extend(cause);
        } else {
            let sentence = self.wordiest(fields);
            parts.extend(sentence.filter(|part| part.specific_words() >= ENOUGH_WORDS));
        }

        let words: usize = parts.iter().map(Part::specific_words).sum();
        let is_vague = words < ENOUGH_WORDS;
        // Google's style: one message serves several reasons, each a constant.
        let is_reason = |field: &Field| {
            let is_constant = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'_';
            field.name == "reason" && self.body[field.value.clone()].iter().all(is_constant)
        };
        let wanted = fields.iter().filter(|field| {
            is_verdict_name(&field.name)
                || is_reason(field)
                || is_vague && is_code_name(&field.name)
        });
        for code in wanted.map(|field| self.part(field, Role::Code)) {
            let is_new = parts.iter().all(|part| part.text != code.text);
            // Next to words of its own, a number is as likely to be a line or a counter.
            let is_needed = words < 2 || code.text.parse::<i64>().is_err();
            if parts.len() < 4 && is_new && is_needed && is_telling_code(&code) {
                parts.push(code);
            }
        }
        parts
    }

    /// The first few blocks of an HTML page that say something.
    fn page(&self, fields: &[Field]) -> Vec<Part> {
        let prose = ["h1", "h2", "h3", "p", "pre"];
        let is_prose = |field: &&Field| prose.contains(&field.name.as_str());
        let mut blocks: Vec<&Field> = fields.iter().filter(is_prose).collect();
        if blocks.is_empty() {
            blocks.extend(fields);
        }
        let mut parts: Vec<Part> = Vec::new();
        for block in blocks.iter().map(|field| self.part(field, Role::Message)) {
            if parts.len() < 3 && block.specific_words() > 0 && !block.is_among(&parts) {
                parts.push(block);
            }
        }
        if parts.is_empty() {
            // A stock page: its heading, and whatever a `div` or the like adds at length.
            let heading = blocks.first().map(|field| self.part(field, Role::Message));
            parts.extend(heading.filter(Part::has_words));
            let sentence = self.wordiest(fields);
            parts.extend(sentence.filter(|part| part.specific_words() > 1));
        }
        parts
    }

    fn wordiest(&self, fields: &[Field]) -> Option<Part> {
        let is_prose = |field: &&Field| !field.name.contains("trace");
        let parts = fields.iter().rev().filter(is_prose);
        let best = parts
            .map(|field| self.part(field, Role::Message))
            .max_by_key(Part::specific_words)?;
        // A lone word in JSON is a value, which means little without its key.
        let least = match best.field.format {
            Format::Json | Format::Xml => 2,
            Format::Html | Format::Binary => 1,
            Format::Text => 0,
        };
        (best.has_words() && best.specific_words() >= least).then_some(best)
    }

    /// The body as plain text, for JSON or markup in which no field is a message.
    fn whole(&self) -> Option<Part> {
        let part = self.part(&fields::plain(self.body), Role::Message);
        // A page may begin with more style than is read.
        let is_only_preamble = !self.complete && self.body.trim_ascii_start().starts_with(b"<");
        (part.has_words() && !is_only_preamble && !part.text.contains(char::is_control))
            .then_some(part)
    }

    /// Nothing, a bare number, or binary data.
    fn wordless(&self) -> Description {
        let content = self.body.trim_ascii();
        let start = &content[..content.len().min(24)];
        let literal = Renderer::new(self.body).literal(start);
        let is_whole = self.complete && start == content;
        let regex = match start {
            // Whether or not the body was seen to end, since `^\s*` would match any other.
            [] => r"^\s*$".into(),
            _ if is_whole => format!(r"^\s*{literal}\s*$"),
            _ => format!(r"^\s*{literal}"),
        };
        let is_text = start.iter().all(|byte| matches!(byte, b' '..=b'~'));
        let message = String::from_utf8_lossy(if is_text { start } else { b"" }).into_owned();
        Description {
            message,
            regex,
            ..Description::default()
        }
    }

    fn regex(&self, mut parts: Vec<Part>) -> String {
        let renderer = Renderer::new(self.body);
        let is_alone = parts.len() == 1;
        let main = parts[0].field.value.start;
        parts.sort_by_key(|part| part.field.value.start);
        // In broken markup, fields can overlap, and a regex cannot match the same bytes twice.
        parts.dedup_by(|later, earlier| later.start() < earlier.field.value.end);
        let pieces: Vec<String> = parts
            .iter()
            .flat_map(|part| match part.role {
                Role::Code => vec![self.code(&renderer, &part.field)],
                Role::Message => {
                    let is_main = part.field.value.start == main;
                    self.phrases(&renderer, part, is_main, is_alone)
                }
            })
            .collect();
        let regex = pieces.join(".*");
        let has_gaps = pieces.len() > 1 || regex.contains(".+?") || regex.contains(".*?");
        let has_lines = self.body.trim_ascii().contains(&b'\n');
        if has_gaps && has_lines {
            return format!("(?s){regex}");
        }
        regex
    }

    /// `"code":"Busy"`, `"code":14\b` or `<Code>Busy<`.
    fn code(&self, renderer: &Renderer<'_>, field: &Field) -> String {
        // AWS puts a namespace, with a date in it, before a `#`.
        let hash = memchr::memchr(b'#', &self.body[field.value.clone()]);
        let start = hash.map_or(field.label, |hash| field.value.start + hash);
        let labelled = renderer.literal(&self.body[start..field.value.end]);
        match self.body.get(field.value.end) {
            Some(b'"') if field.is_quoted => labelled + "\"",
            Some(b'<') if self.is_closed(field) => labelled + "<",
            _ if self.body[field.value.end - 1].is_ascii_alphanumeric() => labelled + r"\b",
            _ => labelled,
        }
    }

    /// A message as one regex, or as two with its middle left out.
    fn phrases(
        &self,
        renderer: &Renderer<'_>,
        part: &Part,
        is_main: bool,
        is_alone: bool,
    ) -> Vec<String> {
        let first_word = part
            .tokens
            .iter()
            .position(|token| token.kind == Kind::Word);
        let tokens = &part.tokens[first_word.unwrap_or(0)..];
        let budget = if is_main { HEAD_BYTES } else { TAIL_BYTES };
        let (head, tail) = ends(tokens, budget);
        if head.len() < tokens.len() && !(part.is_whole && is_main) {
            return vec![renderer.tokens(without_loose_end(head))];
        }

        let mut phrases = vec![renderer.tokens(head)];
        if !tail.is_empty() {
            phrases[0] = renderer.tokens(without_loose_end(head));
            phrases.push(renderer.tokens(tail).trim_start().to_owned());
        }
        if !is_main || !part.is_whole {
            return phrases;
        }
        // Without its ends, `not available` would match `not available in your country`.
        let Some((opening, closing)) = self.delimiters(&part.field) else {
            return phrases;
        };
        let words = tokens.iter().filter(|token| token.kind == Kind::Word);
        let is_short = words.count() <= 2 && tokens[0].wire.start == part.field.value.start;
        if is_short {
            phrases[0].insert_str(0, opening);
        }
        // A sentence is known without its envelope too.
        let is_sentence = is_alone && !is_short && part.field.format != Format::Text;
        let last = phrases.len() - 1;
        if is_sentence {
            phrases[last] += &format!("({closing}|$)");
        } else {
            phrases[last] += closing;
        }
        phrases
    }

    fn is_closed(&self, field: &Field) -> bool {
        self.body[field.value.end..]
            .trim_ascii_start()
            .starts_with(b"</")
    }

    /// Regexes for what lies before and after a field.
    fn delimiters(&self, field: &Field) -> Option<(&'static str, &'static str)> {
        let before = self.body[..field.value.start].trim_ascii_end().last();
        let after = self.body[field.value.end..].trim_ascii_start().first();
        match (field.format, before, after) {
            (Format::Json, _, Some(b'"')) if field.is_quoted => Some(("\"", "\"")),
            (Format::Xml | Format::Html, Some(b'>'), _) if self.is_closed(field) => {
                Some((r">\s*", r"\s*<"))
            }
            (Format::Text, None, None) => Some((r"^\s*", r"\s*$")),
            _ => None,
        }
    }
}

/// One word that is no HTTP status, no id, and not just `error`.
fn is_telling_code(code: &Part) -> bool {
    let is_status = matches!(code.text.parse(), Ok(400..=599_u16));
    let is_plain_word = matches!(&code.tokens[..], [only] if only.kind == Kind::Word);
    let is_filler =
        is_plain_word && code.specific_words() == 0 && !is_verdict_name(&code.field.name);
    let digits = code.text.matches(|c: char| c.is_ascii_digit()).count();
    let is_labelled = code.field.value.start - code.field.label < 64;
    !(is_status || is_filler || code.text.contains([' ', '[']))
        && (1..100).contains(&code.field.value.len())
        && digits <= 8
        && is_labelled
        && code.is_whole
}

/// The start and the end of a long message. A short one is all start.
fn ends(tokens: &[Token], head_bytes: usize) -> (&[Token], &[Token]) {
    let (head, rest) = tokens.split_at(fitting(tokens.iter(), head_bytes));
    match rest.len() - fitting(rest.iter().rev(), TAIL_BYTES) {
        0 => (tokens, &[]),
        left_out => (head, &rest[left_out..]),
    }
}

/// How many tokens fit. Values count for a fixed length, so that an error is cut at the same word each time.
fn fitting<'a>(tokens: impl Iterator<Item = &'a Token>, budget: usize) -> usize {
    let mut used = 0;
    let fits = |token: &&Token| {
        let had_room = used < budget;
        used += match token.kind {
            Kind::Word | Kind::Mark => token.text.len(),
            Kind::Space => 1,
            Kind::Value | Kind::Values => 3,
        };
        had_room
    };
    tokens.take_while(fits).count()
}

fn without_loose_end(tokens: &[Token]) -> &[Token] {
    let last = tokens.iter().rposition(|token| token.kind == Kind::Word);
    &tokens[..last.map_or(tokens.len(), |last| last + 1)]
}

/// Frames change with every release of the server, and say nothing of the error.
fn without_stack_trace(chars: &[Char]) -> &[Char] {
    let starts_with = |chars: &[Char], prefix: &str| {
        let start = chars.iter().map(|c| c.value).take(prefix.len());
        start.eq(prefix.chars())
    };
    let lines = || chars.split_inclusive(|c| c.value == '\n');
    // Python puts the message last.
    if starts_with(chars, "Traceback (most recent call last)") {
        return lines().next_back().unwrap_or(chars);
    }
    let is_frame = |line: &[Char]| {
        let indent = line.iter().take_while(|c| c.value.is_whitespace()).count();
        indent > 0 && starts_with(&line[indent..], "at ") || starts_with(line, "goroutine ")
    };
    let message = lines().take_while(|line| !is_frame(line));
    &chars[..message.map(<[Char]>::len).sum()]
}

fn message(parts: &[Part]) -> String {
    let has_message = parts.iter().any(|part| part.role == Role::Message);
    let shown = parts
        .iter()
        .filter(|part| part.role == Role::Message || !has_message);
    let mut message = String::new();
    for part in shown {
        if !message.is_empty() {
            let is_sentence = message.ends_with(['.', '!', '?', ':']);
            message.push_str(if is_sentence { " " } else { ": " });
        }
        message.push_str(&part.text);
    }
    if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE) {
        message.replace_range(end.., "…");
    }
    message
}
