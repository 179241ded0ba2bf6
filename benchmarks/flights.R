# Time mgcv's fastest fit of the flights. The argument is the CSV file that flights.py wrote.
suppressPackageStartupMessages(library(mgcv))

flights <- read.csv(commandArgs(trailingOnly = TRUE)[1], stringsAsFactors = TRUE)
flights$month <- factor(flights$month)
terms <- "~ 0 + origin + origin:(distance + carrier + month) + s(sched_dep_hour, bs = 'cr', k = 20)"
seconds <- function(outcome, family) {
  formula <- as.formula(paste(outcome, terms))
  min(replicate(3, system.time(bam(formula, family, flights, discrete = TRUE))[["elapsed"]]))
}
found <- list(arr_delay = seconds("arr_delay", gaussian()), late = seconds("late", binomial()))
cat(jsonlite::toJSON(found, auto_unbox = TRUE))
