      * A synthetic insurance claim, of 56 bytes. claims.py writes them.
       01  CLAIM.
           05  CLAIM-ID            PIC 9(7).
           05  FILED-ON            PIC 9(8).
           05  BRANCH              PIC X(3).
           05  CAUSE               PIC X(8).
           05  AMOUNT              PIC S9(7)V99 COMP-3.
           05  POLICY-MONTHS       PIC S9(4) COMP.
           05  HOLDER-AGE          PIC 9(3).
           05  EARLIER-CLAIMS      PIC 9.
           05  EARLIER-AMOUNT      PIC S9(7)V99 COMP-3
                   OCCURS 3 TIMES.
           05  FILLER              PIC X(3).
           05  FRAUD               PIC X.
               88  IS-FRAUD        VALUE 'Y'.
