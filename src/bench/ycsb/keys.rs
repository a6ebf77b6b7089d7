//! The keys of rows, and how often each is chosen. Rows are numbered in order of insertion.

use fastrand::Rng;

/// The skew of YCSB's Zipfian distributions.
const THETA: f64 = 0.99;
/// YCSB draws a rank among this many and hashes it to a row, whatever the size of the table.
const SCRAMBLED_RANKS: u64 = 10_000_000_000;

/// The key that YCSB gives this row. Hashing spreads inserts over the whole table.
pub fn key(row: u64) -> String {
    format!("user{}", hash(row))
}

/// The magnitude of the 64-bit FNV-1a hash, taken as signed.
fn hash(number: u64) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    (number.to_le_bytes().into_iter().fold(0xCBF2_9CE4_8422_2325, step) as i64).unsigned_abs()
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Distribution {
    /// A few rows, scattered over the table, are popular
    Zipfian,
    /// The newer a row, the more popular
    Latest,
    /// Every row is equally likely
    Uniform,
}

pub struct Chooser {
    distribution: Distribution,
    ranks: Zipfian,
    /// The number of rows to which ranks are hashed. It is fixed, so that inserts do not change
    /// which rows are popular.
    span: u64,
}

impl Chooser {
    pub fn new(distribution: Distribution, rows: u64, expected_inserts: u64) -> Self {
        // Draws of rows that don't exist yet are repeated, so keep those to a half at most.
        let span = rows + expected_inserts.saturating_mul(2).min(rows);
        Self { distribution, ranks: Zipfian::new(SCRAMBLED_RANKS), span }
    }

    /// Chooses a row number below `rows`, which must be at least 1 and no less than at the start.
    pub fn choose(&mut self, rows: u64, rng: &mut Rng) -> u64 {
        match self.distribution {
            Distribution::Uniform => rng.u64(..rows),
            Distribution::Latest => {
                if self.ranks.count != rows {
                    self.ranks = Zipfian::new(rows);
                }
                rows - 1 - self.ranks.draw(rng)
            }
            Distribution::Zipfian => loop {
                let row = hash(self.ranks.draw(rng)) % self.span;
                if row < rows {
                    break row;
                }
            },
        }
    }
}

/// Ranks from 0, by the constant-time method of Gray and others ("Quickly Generating
/// Billion-Record Synthetic Databases"), which YCSB uses.
struct Zipfian {
    count: u64,
    total_weight: f64,
    weight_of_first_two: f64,
    eta: f64,
}

impl Zipfian {
    fn new(count: u64) -> Self {
        let (total_weight, weight_of_first_two) = (zeta(count), zeta(2));
        let eta = (1.0 - (2.0 / count as f64).powf(1.0 - THETA))
            / (1.0 - weight_of_first_two / total_weight);
        Self { count, total_weight, weight_of_first_two, eta }
    }

    fn draw(&self, rng: &mut Rng) -> u64 {
        let uniform = rng.f64();
        match uniform * self.total_weight {
            ..1.0 => 0,
            weight if weight < self.weight_of_first_two => 1,
            _ => {
                let share = (1.0 - self.eta * (1.0 - uniform)).powf(1.0 / (1.0 - THETA));
                ((self.count as f64 * share) as u64).min(self.count - 1)
            }
        }
    }
}

/// The sum of `1 / n^THETA` up to `count`. Past the first terms it is the Euler–Maclaurin
/// estimate, so that it is cheap enough to redo after each insert.
fn zeta(count: u64) -> f64 {
    let summed = count.min(16);
    let antiderivative = |n: u64| {
        let n = n as f64;
        n.powf(-THETA) * (n / (1.0 - THETA) + 0.5 - THETA / (12.0 * n))
    };
    let head: f64 = (1..=summed).map(|n| (n as f64).powf(-THETA)).sum();
    head + (antiderivative(count) - antiderivative(summed))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAWS: usize = 200_000;

    fn shares(mut chooser: Chooser, rows: u64) -> Vec<f64> {
        let (mut rng, mut shares) = (Rng::with_seed(1), vec![0.0; rows as usize]);
        for _ in 0..DRAWS {
            shares[chooser.choose(rows, &mut rng) as usize] += 1.0 / DRAWS as f64;
        }
        shares
    }

    #[track_caller]
    fn assert_near(actual: f64, expected: f64, tolerance: f64) {
        assert!((actual / expected - 1.0).abs() < tolerance, "{actual} is not near {expected}");
    }

    #[test]
    fn keys_are_those_of_ycsb() {
        let expected =
            ["user6284781860667377211", "user8517097267634966620", "user1820151046732198393"];
        assert_eq!([0, 1, 2].map(key), expected);
    }

    #[test]
    fn zeta_matches_the_plain_sum_and_the_constant_in_ycsb() {
        for count in [1, 2, 16, 17, 1000] {
            assert_near(zeta(count), (1..=count).map(|n| (n as f64).powf(-THETA)).sum(), 1e-7);
        }
        assert_near(zeta(SCRAMBLED_RANKS), 26.46902820178302, 1e-7);
    }

    #[test]
    fn uniform_favours_no_row() {
        for share in shares(Chooser::new(Distribution::Uniform, 20, 0), 20) {
            assert_near(share, 0.05, 0.05);
        }
    }

    #[test]
    fn zipfian_scatters_its_popular_rows() {
        let shares = shares(Chooser::new(Distribution::Zipfian, 100_000, 0), 100_000);
        assert_near(shares[77_211], 1.0 / 26.469, 0.05);
        assert_near(shares[66_620], 0.5035 / 26.469, 0.05);
        assert!(shares[..10].iter().sum::<f64>() < 0.001);
    }

    #[test]
    fn latest_follows_the_inserts() {
        let mut chooser = Chooser::new(Distribution::Latest, 500, 0);
        assert!(chooser.choose(500, &mut Rng::with_seed(1)) < 500);
        let shares = shares(chooser, 1000);
        assert_near(shares[999], 1.0 / zeta(1000), 0.03);
        assert_near(shares[998], 0.5035 / zeta(1000), 0.03);
        assert_near(shares[900..].iter().sum(), zeta(100) / zeta(1000), 0.03);
        assert_near(shares[..500].iter().sum(), 1.0 - zeta(500) / zeta(1000), 0.06);
    }

    #[test]
    fn every_row_of_a_tiny_table_is_chosen_and_no_other() {
        for distribution in [Distribution::Zipfian, Distribution::Latest, Distribution::Uniform] {
            for rows in 1..=3 {
                let shares = shares(Chooser::new(distribution, rows, u64::MAX), rows);
                assert!(shares.iter().all(|&share| share > 0.1), "{distribution:?}: {shares:?}");
            }
        }
    }
}
