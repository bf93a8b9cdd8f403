<layout type="vertical" split="true">
  <item splitSize="550">
    <layout type="horizontal" split="true">
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavCine">
          <property name="viewlabel" action="default">Cine</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavUncorrected">
          <property name="viewlabel" action="default">Uncorrected</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="333">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavCorrected">
          <property name="viewlabel" action="default">Corrected</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="450">
    <layout type="horizontal" split="true">
      <item splitSize="270">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavDissimilarity">
          <property name="viewlabel" action="default">Dissimilarity</property>
          <property name="viewgroup" action="default">7160</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="365">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavPseudopositions">
          <property name="viewlabel" action="default">Pseudo-positions</property>
        </view>
      </item>
      <item splitSize="365">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavMotionFit">
          <property name="viewlabel" action="default">Fit</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
