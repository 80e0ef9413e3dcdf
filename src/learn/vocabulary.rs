//! What a word of an error's message means: a part of a date, a state, or a word that any error has.

use crate::redact::scan::words::among;
pub use crate::redact::scan::words::is_value;

/// Whether, beside a number, it is part of a date or a quantity.
pub fn goes_with_number(word: &str) -> bool {
    const CALENDAR: &str = "Jan Feb Mar Apr May Jun Jul Aug Sep Sept Oct Nov Dec January February March \
        April June July August September October November December Mon Tue Wed Thu Fri Sat Sun Monday \
        Tuesday Wednesday Thursday Friday Saturday Sunday";
    const UNITS: &str = "ms s sec secs millisecond milliseconds second seconds min mins minute minutes \
        hour hours am pm utc gmt cet cest est edt pst pdt b byte bytes kb mb gb tb kib mib gib tib";
    CALENDAR.split_ascii_whitespace().any(|name| name == word) || among(UNITS, word)
}

/// Whether it tells one error from another.
pub fn is_specific(word: &str) -> bool {
    const COMMON: &str = "a an the is was has have been be are to of in on for with and or this that your \
        you we it at by not no please sorry oops try again later error errors err exception occurred \
        occured failed failure fail request response status code type report message description http \
        internal server service bad gateway unavailable temporarily unknown unexpected something went \
        wrong operation invalid conflict forbidden unprocessable entity validation precondition see \
        details sender receiver client true false";
    word.contains(char::is_alphabetic) && !among(COMMON, word)
}

/// Whether a number after it says which error this is.
pub fn introduces_code(word: &str) -> bool {
    among("code status error errno http sqlstate returned", word)
}

/// Whether what follows it is an id, whatever that looks like.
pub fn introduces_id(word: &str) -> bool {
    among("id uid uuid name", word)
        || ["Id", "ID", "_id", "-id"]
            .iter()
            .any(|ending| word.ends_with(ending))
}

/// Whether a quoted word beside it is a state or a kind, and not someone's name for a thing.
pub fn marks_state(word: &str) -> bool {
    const WORDS: &str = "state status phase reason code error type kind mode condition is was be \
        currently from to limit metric permission field parameter header method";
    among(WORDS, word)
}

pub fn is_state(word: &str) -> bool {
    const STATES: &str = "active inactive ready busy idle error unknown offline online down \
        unavailable unhealthy permanent temporary transient invalid frozen";
    word.ends_with("ing") || word.ends_with("ed") || among(STATES, word)
}

/// Whether the word before it is probably the name of a thing.
pub fn follows_name(word: &str) -> bool {
    among("is was has does not cannot could already still", word)
}

/// Whether it is a kind of thing that people give names to.
pub fn is_resource(word: &str) -> bool {
    const KINDS: &str = "account app bucket cluster collection container database deployment disk function \
        group host index instance job model namespace node org organization pod project queue region repo \
        repository resource role server service stack table tenant topic user volume workspace zone";
    among(KINDS, word)
}
