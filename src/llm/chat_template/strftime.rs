//! The `strftime_now` function, in the C locale.

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// Starts with the weekday of 1970-01-01.
const WEEKDAYS: [&str; 7] = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];
const SECONDS_PER_DAY: i64 = 86_400;

/// Returns the year, month and day of the month that are `days` after 1970-01-01, in the Gregorian calendar.
fn convert_to_date(days: i64) -> (i64, i64, i64) {
    // An era is 400 years. Its years start on March 1, so that a leap day is the last day of its year.
    let shifted_days = days + 719_468;
    let day_of_era = shifted_days.rem_euclid(146_097);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let shifted_month = (5 * day_of_year + 2) / 153;
    let year = 400 * shifted_days.div_euclid(146_097) + year_of_era + i64::from(shifted_month >= 10);
    (year, (shifted_month + 2) % 12 + 1, day_of_year - (153 * shifted_month + 2) / 5 + 1)
}

/// Formats `time`, in seconds since 1970. An unknown directive is copied.
pub(super) fn format_time(format: &str, time: i64) -> String {
    let days = time.div_euclid(SECONDS_PER_DAY);
    let seconds = time.rem_euclid(SECONDS_PER_DAY);
    let (year, month, day) = convert_to_date(days);
    let month_name = MONTHS[month as usize - 1];
    let weekday_name = WEEKDAYS[days.rem_euclid(7) as usize];
    let hour = seconds / 3600;
    let mut output = String::new();
    let mut remainder = format;
    while let Some((literal, directive)) = remainder.split_once('%') {
        let is_unpadded = directive.starts_with('-');
        let mut characters = directive[usize::from(is_unpadded)..].chars();
        let format_number = |number: i64| format!("{number:00$}", if is_unpadded { 1 } else { 2 });
        let text = match characters.next() {
            Some('Y') => year.to_string(),
            Some('y') => format_number(year % 100),
            Some('m') => format_number(month),
            Some('d') => format_number(day),
            Some('e') => format!("{day:2}"),
            Some('H') => format_number(hour),
            Some('I') => format_number((hour + 11) % 12 + 1),
            Some('M') => format_number(seconds / 60 % 60),
            Some('S') => format_number(seconds % 60),
            Some('p') => if hour < 12 { "AM" } else { "PM" }.into(),
            Some('B') => month_name.into(),
            Some('b') => month_name[..3].into(),
            Some('A') => weekday_name.into(),
            Some('a') => weekday_name[..3].into(),
            Some('F') => format_time("%Y-%m-%d", time),
            Some('T') => format_time("%H:%M:%S", time),
            Some('z' | 'Z') => String::new(),
            Some('%') => "%".into(),
            _ => {
                characters = directive.chars();
                "%".into()
            }
        };
        output.extend([literal, &text]);
        remainder = characters.as_str();
    }
    output + remainder
}
