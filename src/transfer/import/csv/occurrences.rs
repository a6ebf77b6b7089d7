//! Counts an oddity of a file, such as a repeated header, for a note in the import's summary.

/// How often the oddity has occurred, and the line of the first time.
#[derive(Default)]
pub struct Occurrences {
    count: u64,
    first_line: u64,
}

impl Occurrences {
    pub fn add(&mut self, line: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += 1;
    }

    pub fn note(&self, verb: &str, what: &str) -> Option<String> {
        let Self { count, first_line } = self;
        (*count > 0).then(|| format!("{verb} {count} {what}, first on line {first_line}."))
    }
}
