# Time a loop over the outcomes with each of mgcv's fitters, and limma with a fixed spline.
# limma fits many outcomes at once, so it gets 200 copies of them, and its time is divided by that.
#
#   Rscript many.R GENES.csv
suppressPackageStartupMessages(library(mgcv))

genes <- read.csv(commandArgs(trailingOnly = TRUE)[1])
genes$site <- factor(genes$site)
loop <- function(fitter, ...) system.time(
  for (y in grep("^gene", names(genes), value = TRUE))
    fitter(reformulate(c("s(age, bs = 'cr', k = 20)", "sex", "site"), y), data = genes, ...)
)[["elapsed"]]
seconds <- list(gam = loop(gam, method = "REML"), bam = loop(bam, discrete = TRUE))
values <- t(genes[rep(grep("^gene", names(genes)), 200)])
design <- model.matrix(~ splines::ns(age, 5) + sex + site, genes)
seconds$limma <- min(replicate(2, system.time(limma::lmFit(values, design))[["elapsed"]])) / 200
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE))
