//! What the summary counts.

/// How often something was met, and where first.
#[derive(Default)]
pub struct Tally {
    count: u64,
    first_line: u64,
}

impl Tally {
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
