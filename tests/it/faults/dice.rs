//! Seeded choices.

use fastrand::Rng;

/// One of the choices, each as likely as its weight.
pub fn pick<T: Copy>(dice: &mut Rng, choices: &[(u32, T)]) -> T {
    let mut roll = dice.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    for &(weight, choice) in choices {
        if roll < weight {
            return choice;
        }
        roll -= weight;
    }
    unreachable!("the roll is below the sum of the weights")
}

pub fn one_in(dice: &mut Rng, times: u32) -> bool {
    dice.u32(..times) == 0
}
