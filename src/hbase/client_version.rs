//! What a client understands, judged by the version of HBase that it gives when it connects.
//!
//! An old client does not fail on a response that is too new for it: it misreads it.

/// The major and minor number. `None` for Java before 1.0.1, and for most other languages.
#[derive(Clone, Copy)]
pub struct ClientVersion(Option<(u32, u32)>);

impl ClientVersion {
    /// Takes text such as `1.2.6` or `2.1.0-cdh6.3.2`.
    pub fn parse(text: &str) -> Self {
        let mut numbers = text.split(['.', '-']).map(|part| part.parse().ok());
        Self(numbers.next().flatten().zip(numbers.next().flatten()))
    }

    /// An older client looks for the cells of a single get only in the message, and finds no row.
    pub fn reads_get_from_cell_block(self) -> bool {
        self.0 >= Some((1, 3))
    }

    /// An older client may call a scanner again at the end of a region. Were the scanner gone, it
    /// would open another, whose filter starts afresh.
    pub fn expects_scanner_to_close_itself(self) -> bool {
        self.0 >= Some((1, 4))
    }

    /// Whether it is the Java client, of 1.0.1 or later.
    pub fn is_java(self) -> bool {
        self.0.is_some()
    }

    pub fn reads_table_state_from_zookeeper(self) -> bool {
        self.0.is_some_and(|(major, _)| major < 2)
    }
}
