not_applicable: it takes its profiles from the home folder alone
